"""`create`: a corpus in, a dataset out."""

import argparse
import difflib
import functools
import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipeline.api import Launcher
from pipeline.cli.create_help import help_text
from pipeline.cli.flag_parser import Answer, FlagParser, closest_flag, suggestion
from pipeline.cli.main import reported
from pipeline.common.errors import Problems
from pipeline.config import DECLARATIONS, Config, Input
from pipeline.config.declaration import ALIASES, defaults
from pipeline.config.paths import missing_paths
from pipeline.config.rules import applies_to, check, is_submitted, objectives_taking
from pipeline.config.toml_file import read_settings
from pipeline.config.values import fraction_or_off
from pipeline.runtime.beam.options import is_beam_flag, usual_beam_flags

_INSTEAD = {
    "--mode": "For chunks, the default, leave it out. For documents, type --packing none.",
    "--use_gpt2_tokenizer": "Type --encoder_path gpt2, or nothing: that is the default.",
    "--base_dir": "Type --input_dir.",
    "--no_ftfy": "Leave it out: cleaning is off unless you pass --ftfy.",
    "--log_dir": "Leave it out: a rerun resumes by itself. For a log, type --log_file.",
    "--tokenizer_path": "Type --encoder_path.",
    **dict.fromkeys(("--seq_length", "--max_length", "--max_seq_length"), "Type --chunk_size."),
}
_DIRECT_RUNNER_FLAGS = ("--direct_num_workers", "--direct_running_mode")  # Beam's, which our local runs do not use


def main(prog: str, arguments: Sequence[str]) -> int:
    config = parse_config(prog, arguments)
    resuming = "Run the same command to go on from here."
    if is_submitted(config.runner):
        resuming = "A job that was submitted goes on by itself. If none was, run the same command."
    with reported(config, resuming) as console:
        outcome = Launcher(config, console, owns_process=True).run()
        console.show_summary(outcome.lines, outcome.warnings)
    return 0


def make_parser(prog: str) -> FlagParser:
    parser = FlagParser(prog, "", add_help=False)
    answer = functools.partial(help_text, prog)
    parser.add_argument("-h", "--help", action=Answer, nargs="?", answer=answer, default=argparse.SUPPRESS)
    parser.add_version()
    usual = defaults(Config)
    for name, declaration in DECLARATIONS.items():
        parser.add_setting(name, declaration, usual[name])
    parser.add_argument("--config")
    return parser


def parse_config(prog: str, arguments: Sequence[str]) -> Config:
    """The settings of the flags and of any --config file. Raises one error that lists every mistake."""
    parser = make_parser(prog)
    problems = Problems()
    namespace, others = parser.parse_known(arguments)
    flags: dict[str, Any] = vars(namespace)
    file = flags.pop("config")
    settings = read_settings(file, problems) if file else {}
    for name, other in itertools.permutations(("files_per", "num_shards")):
        if name in flags:
            settings.pop(other, None)
    job_labels = _pop_job_labels(flags, settings | flags)
    settings |= flags
    for name in settings.keys() & {"input_dir", "validation_input"}:
        settings[name] = [_with_typed_filters(entry, flags, problems) for entry in settings[name]]
    switched_off = _switch_validation_off(settings, flags)
    beam_options = [*_beam_options(parser, others, settings, problems), *job_labels]
    if beam_options:
        settings["beam_options"] = [*settings.get("beam_options", ()), *beam_options]
    with problems.gathering():
        config = Config(**settings)
        # `Config` cannot tell a flag that was given its default value from one that was left out.
        check(config, settings.keys() - switched_off, problems)
    if problems:
        inputs = settings.get("input_dir", [])
        for problem in missing_paths(inputs, settings.get("encoder_path")):
            problems.add(*problem)
    problems.raise_any()
    return config


def _with_typed_filters(entry: Any, flags: dict[str, Any], problems: Problems) -> Any:
    """Adds the command line's filters to those of an [[input]] table, which would otherwise replace them."""
    if not isinstance(entry, Input):
        return entry
    combined: dict[str, Any] = {}
    if flags.get("where") and entry.where:
        combined["where"] = f"({flags['where']}) and ({entry.where})"
    for name in ("field", "filter", "decontaminate"):
        own = getattr(entry, name)
        if flags.get(name) and own is not None:
            combined[name] = list(dict.fromkeys([*own, *flags[name]]))
    with problems.gathering():
        return replace(entry, **combined)
    return entry


def _switch_validation_off(settings: dict[str, Any], flags: dict[str, Any]) -> set[str]:
    """Lets `--validation_fraction 0` undo a --config file's settings that need one. Gives what counts as not set."""
    with suppress(KeyError, ValueError):  # `Config` reports a bad value
        if fraction_or_off(settings["validation_fraction"]) is None:
            needing = {"split_key"} if settings.get("validation_input") else {"split_key", "validation_per_input"}
            if "validation_fraction" in flags:
                for name in needing - flags.keys():
                    settings.pop(name, None)
            return {"validation_fraction"}
    return set()


def _pop_job_labels(flags: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """Takes out the values of --labels that are for Beam's flag of that name, which labels a Dataflow job."""

    def is_beams(label: str) -> bool:
        if label.startswith("{"):  # a JSON object, as a Flex Template's launcher passes
            return True
        return not _takes(settings, "labels") and ("=" in label or not _is_local(settings))

    labels = flags.pop("labels", [])
    classes = [label for label in labels if not is_beams(label)]
    if classes:
        flags["labels"] = classes
    return [f"--labels={label}" for label in filter(is_beams, labels)]


def _takes(settings: dict[str, Any], name: str) -> bool:
    """Whether the job's objective has this setting."""
    return applies_to(name, settings.get("objective", Config.objective))


def _is_local(settings: dict[str, Any]) -> bool:
    return not is_submitted(str(settings.get("runner") or ""))


def _workers_flag(settings: dict[str, Any]) -> str:
    """The flag for the number of workers that this job's runner takes."""
    return "--processes" if _is_local(settings) else "--num_workers"


def _hint(name: str, parser: FlagParser, settings: dict[str, Any], beam_flags: Sequence[str] = ()) -> str:
    """What a mistyped flag may have meant. It never offers a flag that this job would refuse."""
    flag = closest_flag(name, parser.flags, beam_flags)
    if flag is None:
        return ""
    setting = ALIASES.get(flag[2:], flag[2:])
    if setting == "processes" or flag in ("--num_workers", *_DIRECT_RUNNER_FLAGS):
        return suggestion(_workers_flag(settings))
    if setting in DECLARATIONS and not _takes(settings, setting):
        return f"The closest, {setting}, is a setting of --objective {' or '.join(objectives_taking(setting))} only. "
    # Some of Beam's options have no flag of their own name.
    return suggestion(flag) if flag in parser.flags or is_beam_flag(flag) else ""


def _beam_options(parser: FlagParser, arguments: list[str], settings: dict[str, Any], problems: Problems) -> list[str]:
    """Those of the arguments that are Beam's flags and their values. Any other is reported."""
    options = []
    hint = functools.partial(_hint, parser=parser, settings=settings)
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
        elif usual in _DIRECT_RUNNER_FLAGS:
            problems.add(f"{usual} is not a flag here", f"Type {_workers_flag(settings)}.")
        elif usual == "--label" and not (_is_local(settings) and _takes(settings, "labels")):
            options.append(usual + equals + value)  # Beam's, though it looks like a typo of ours
        elif difflib.get_close_matches(usual, parser.flags, cutoff=0.9):
            problems.add(*parser.unknown(argument, hint))
        elif known := next(filter(is_beam_flag, (usual, flag)), None):
            options.append(known + equals + value)
        else:
            problems.add(*parser.unknown(argument, functools.partial(hint, beam_flags=usual_beam_flags())))
        last = "" if equals else flag
    return options
