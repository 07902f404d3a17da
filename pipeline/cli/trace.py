"""`trace`: from a record to its documents, and from a document to its records."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence

from pipeline.cli.dataset_flags import dataset_parser, inspecting
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.common.errors import SettingsError
from pipeline.common.terminal import print_result
from pipeline.datasets.random_access import record_range
from pipeline.inspection.trace import Provenance, Traced, document_lines, record_lines

_RECORDS = re.compile(r"-?\d+|(-?\d+)?:(-?\d+)?", re.ASCII)


def make_parser(prog: str) -> FlagParser:
    about = "Names the documents in records, or says what became of a document. The dataset needs --provenance."
    parser = dataset_parser(prog, about)
    add = parser.add_argument
    about = "Numbers in the split, from 0; -1 is the last. A range such as 4:12 leaves its stop out."
    add("--record", action="append", type=checked(_records), metavar="N ...", help=about)
    add("--split", metavar="NAME", help="Of the record: train, the default, or a validation split.")
    add("--id", metavar="X", help="A value of --id_field, or FILE:LINE for a document without one.")
    add("--json", action="store_true", help="One object a line, for each place of a document's tokens.")
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(list(_one_value_a_flag(arguments)))
    if (flags.record is None) == (flags.id is None):
        raise SettingsError("trace takes either a record or a document", "Pass one of --record N and --id X.")
    if flags.split and flags.record is None:
        raise SettingsError("--split does not apply to --id, which looks in every split", "Leave it out.")
    with inspecting(flags) as (_, dataset):
        table = Provenance(dataset)
        if flags.id is not None:
            traced = table.with_id(flags.id)
            _print(traced, document_lines(traced), flags.json)
            return 0
        split = flags.split or "train"
        ranges = [record_range(dataset, split, given) for given in flags.record]
        for number in itertools.chain(*ranges):
            traced = table.in_record(split, number)
            _print(traced, record_lines(split, traced), flags.json)
    return 0


def _print(traced: Sequence[Traced], lines: Iterable[str], as_json: bool) -> None:
    for line in (json.dumps(place.as_dict()) for place in traced) if as_json else lines:
        print_result(line)


def _records(text: str) -> int | slice:
    if not _RECORDS.fullmatch(text):
        raise ValueError("a record's number, or a range such as 4:12")
    if ":" not in text:
        return int(text)
    return slice(*(int(end) if end else None for end in text.split(":")))


def _one_value_a_flag(arguments: Sequence[str]) -> Iterator[str]:
    """Spells --record 4 -3: as --record=4 --record=-3:. argparse would take -3: for a flag, and a path for a number."""
    in_list = False
    for argument, following in itertools.pairwise([*arguments, ""]):
        if in_list and _RECORDS.fullmatch(argument):
            yield f"--record={argument}"
            continue
        in_list = argument.partition("=")[0] == "--record"
        if argument != "--record" or not _RECORDS.fullmatch(following):
            yield argument
