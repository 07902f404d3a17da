"""`show`: records as text."""

import argparse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pipeline.cli.dataset_flags import add_token_flags, dataset_parser, inspecting_any, model_tokenizer
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.common.errors import SettingsError
from pipeline.common.terminal import print_result
from pipeline.config import values

if TYPE_CHECKING:
    from pipeline.datasets.manifest import Dataset
    from pipeline.inspection.bare_files import BareFiles


def make_parser(prog: str) -> FlagParser:
    about = "Decodes records, and marks document ends, padding, masks and what the loss covers."
    parser = dataset_parser(prog, about, takes_files=True)
    add = parser.add_argument
    add("--record", default=0, type=int, metavar="N", help="Its number in the split, from 0; -1 is the last.")
    add("--count", default=1, type=checked(values.whole(1)), metavar="N", help="So many, from there on. default: 1")
    add("--split", metavar="NAME", help="train, the default, or validation.")
    add("--json", action="store_true", help="One object a line, with the features and their text.")
    add_token_flags(parser, "The tokenizer that decodes bare files. A dataset has its own, which this must match.")
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(arguments)
    if flags.feature and not flags.encoder_path:
        raise SettingsError("--feature does nothing without --encoder_path", "Add it, or leave --feature out.")
    with inspecting_any(flags) as (_, found):
        from pipeline.datasets.manifest import Dataset

        for text in _of_dataset(found, flags) if isinstance(found, Dataset) else _of_files(found, flags):
            print_result(text)
    return 0


def _of_dataset(dataset: "Dataset", flags: argparse.Namespace) -> Iterator[str]:
    from pipeline.inspection.model_tokenizer import match_tokenizer
    from pipeline.inspection.show import shown

    if model := model_tokenizer(flags):
        match_tokenizer(dataset, model)
    return shown(dataset, flags.split or "train", flags.record, flags.count, flags.json)


def _of_files(bare: "BareFiles", flags: argparse.Namespace) -> Iterator[str]:
    from pipeline.inspection.show_files import Decoder, shown_files

    if flags.split:
        raise SettingsError("--split is for a dataset, and these are bare files", "Name that split's files instead.")
    model = model_tokenizer(flags)
    return shown_files(bare, flags.record, flags.count, flags.json, Decoder(model, flags.feature) if model else None)
