"""`trace`: from a record to its documents, and from a document to its records."""

import json
from collections.abc import Sequence

from pipeline.cli.dataset_flags import dataset_parser, inspecting
from pipeline.cli.flag_parser import FlagParser
from pipeline.common.errors import SettingsError
from pipeline.common.terminal import print_result
from pipeline.inspection.trace import Provenance, document_lines, record_lines


def make_parser(prog: str) -> FlagParser:
    about = "Names the documents in a record, or says what became of a document. The dataset needs --provenance."
    parser = dataset_parser(prog, about)
    add = parser.add_argument
    add("--record", type=int, metavar="N", help="Its number in the split, from 0; -1 is the last.")
    add("--split", metavar="NAME", help="Of the record: train, the default, or validation.")
    add("--id", metavar="X", help="A value of --id_field, or FILE:LINE for a document without one.")
    add("--json", action="store_true", help="One object a line, for each place of a document's tokens.")
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(arguments)
    if (flags.record is None) == (flags.id is None):
        raise SettingsError("trace takes either a record or a document", "Pass one of --record N and --id X.")
    if flags.split and flags.record is None:
        raise SettingsError("--split does not apply to --id, which looks in every split", "Leave it out.")
    with inspecting(flags) as (_, dataset):
        if flags.id is None:
            split = flags.split or "train"
            traced = Provenance(dataset).in_record(split, flags.record)
            lines = record_lines(split, traced)
        else:
            traced = Provenance(dataset).with_id(flags.id)
            lines = document_lines(traced)
        for line in (json.dumps(place.as_dict()) for place in traced) if flags.json else lines:
            print_result(line)
    return 0
