"""The flags of `create`: ours, Beam's, and the spellings from gpt-neo's README."""

import difflib
import itertools
from collections.abc import Sequence
from typing import Any

from pipeline.beam.options import is_beam_flag, usual_beam_flags
from pipeline.cli.flag_parser import FlagParser, add_setting
from pipeline.config import DECLARATIONS, Config
from pipeline.config.rules import check
from pipeline.config.toml_file import read_settings
from pipeline.errors import Problems
from pipeline.settings.declaration import defaults
from pipeline.settings.paths import missing_paths

_DESCRIPTION = """\
Turns a text corpus into TFRecords, and accounts for every token.

  python -m pipeline.create_tfrecords --input_dir corpus --encoder_path tokenizer.json --output_dir out

If it is interrupted, the same command goes on from where it was."""
_EPILOG = """\
Beam's own options, such as --project and --region, are passed on to it.
Other commands: python -m pipeline verify | show | report | train-tokenizer"""

_INSTEAD = {
    "--mode": "For chunks, the default, leave it out. For documents, type --packing none.",
    "--use_gpt2_tokenizer": "Type --encoder_path gpt2, or nothing: that is the default.",
    "--base_dir": "Type --input_dir.",
    "--no_ftfy": "Leave it out: cleaning is off unless you pass --ftfy.",
    "--log_dir": "Leave it out: a rerun resumes by itself. For a log, type --log_file.",
    **dict.fromkeys(("--tokenizer", "--tokenizer_path"), "Type --encoder_path."),
    **dict.fromkeys(("--seq_len", "--seq_length", "--max_length", "--max_seq_length"), "Type --chunk_size."),
    "--direct_num_workers": "Type --processes.",
    "--direct_running_mode": "Type --processes.",
}


def make_parser(prog: str) -> FlagParser:
    parser = FlagParser(prog, _DESCRIPTION, usage="%(prog)s --input_dir PATH [flags]", epilog=_EPILOG)
    usual = defaults(Config)
    for title, members in itertools.groupby(DECLARATIONS.items(), lambda item: item[1].group):
        group = parser.add_argument_group(title)
        for name, declaration in members:
            add_setting(group, name, declaration, usual[name], ["--input"] if name == "input_dir" else [])
    group.add_argument("--config", metavar="FILE.toml", help="Settings from a file. Flags win over it.")
    return parser


def parse_config(prog: str, arguments: Sequence[str]) -> Config:
    parser = make_parser(prog)
    problems = Problems()
    namespace, others = parser.parse_known(arguments)
    flags: dict[str, Any] = vars(namespace)
    file = flags.pop("config")
    settings = read_settings(file, problems) if file else {}
    for one, other in itertools.permutations(("files_per", "num_shards")):
        if one in flags:
            settings.pop(other, None)
    settings |= flags
    if beam_options := _beam_options(parser, others, problems):
        settings["beam_options"] = [*settings.get("beam_options", ()), *beam_options]
    with problems.gathering():
        config = Config(**settings)
        # `Config` cannot tell a flag that was given its default value from one that was left out.
        check(config, settings.keys(), problems)
    if problems:
        inputs = settings.get("input_dir", [])
        for problem in missing_paths(inputs, settings.get("encoder_path")):
            problems.add(*problem)
    problems.raise_any()
    return config


def _beam_options(parser: FlagParser, arguments: list[str], problems: Problems) -> list[str]:
    """Those of the arguments that are Beam's flags and their values. Any other is reported."""
    options = []
    last = ""  # the flag that a value may belong to
    for argument in arguments:
        if not argument.startswith("-") or argument[1:2].isdigit():
            if not last:
                problems.add(*parser.unknown(argument))
            options.append(argument)
            last = ""
            continue
        flag, equals, value = argument.partition("=")
        usual = "--" + flag[2:].replace("-", "_") if flag.startswith("--") else flag
        if usual in _INSTEAD:
            problems.add(f"{usual} is not a flag here", _INSTEAD[usual])
        elif difflib.get_close_matches(usual, parser.flags, cutoff=0.9):  # spares the import of Beam
            problems.add(*parser.unknown(argument))
        elif known := next(filter(is_beam_flag, (usual, flag)), None):
            options.append(known + equals + value)
        else:
            problems.add(*parser.unknown(argument, usual_beam_flags()))
        last = "" if equals else flag
    return options
