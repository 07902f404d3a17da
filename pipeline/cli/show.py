"""`show`: records as text."""

from collections.abc import Sequence

from pipeline.cli.dataset_flags import dataset_parser, inspecting
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.console.standard_streams import print_result
from pipeline.settings import values


def make_parser(prog: str) -> FlagParser:
    parser = dataset_parser(prog, "Decodes records, and marks document ends, padding, masks and what the loss covers.")
    add = parser.add_argument
    add("--record", default=0, type=int, metavar="N", help="Its number in the split, from 0; -1 is the last.")
    add("--count", default=1, type=checked(values.whole(1)), metavar="N", help="So many, from there on. default: 1")
    add("--split", default="train", metavar="NAME", help="train, the default, or validation.")
    add("--json", action="store_true", help="One object a line, with the features and their text.")
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(arguments)
    with inspecting(flags) as (_, dataset):
        from pipeline.inspection.show import shown

        for text in shown(dataset, flags.split, flags.record, flags.count, flags.json):
            print_result(text)
    return 0
