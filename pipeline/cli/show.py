"""`show`: records as text."""

from collections.abc import Sequence

from pipeline.cli.dataset_flags import add_token_flags, dataset_parser, inspecting_any, model_tokenizer
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.common.errors import SettingsError
from pipeline.common.terminal import print_result
from pipeline.config import values
from pipeline.inspection.show import shown, shown_document


def make_parser(prog: str) -> FlagParser:
    about = "Decodes records, and marks document ends, padding, masks and what the loss covers."
    parser = dataset_parser(prog, about, takes_files=True)
    add = parser.add_argument
    add("--record", type=int, metavar="N", help="Its number in the split, from 0; -1 is the last.")
    add("--count", type=checked(values.whole(1)), metavar="N", help="So many, from there on. default: 1")
    add("--split", metavar="NAME", help="train, the default, or a validation split.")
    add("--id", metavar="X", help="In place of records, the document that trace --id X finds.")
    add("--json", action="store_true", help="One object a line, with the features and their text.")
    add_token_flags(parser, "The tokenizer that decodes bare files. A dataset has its own, which this must match.")
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(arguments)
    if flags.feature and not flags.encoder_path:
        raise SettingsError("--feature does nothing without --encoder_path", "Add it, or leave --feature out.")
    for name in ("record", "count", "split"):
        if flags.id is not None and getattr(flags, name) is not None:
            raise SettingsError(
                f"--{name} does not apply to --id, which finds its own records", "Leave one of them out."
            )
    with inspecting_any(flags) as (_, found):
        model = model_tokenizer(flags)
        if flags.id is None:
            texts = shown(found, flags.split, flags.record or 0, flags.count or 1, flags.json, model, flags.feature)
        else:
            texts = shown_document(found, flags.id, flags.json, model)
        for text in texts:
            print_result(text)
    return 0
