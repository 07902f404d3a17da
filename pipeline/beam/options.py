"""Beam's own flags, as the installed Beam's parser knows them. Each function here imports Beam."""

import argparse
import contextlib
import functools
import io
import threading
from collections.abc import Sequence
from typing import Any

from pipeline.errors import SettingsError

_REDIRECTING = threading.Lock()  # two threads that redirect stderr at once may never restore it


@functools.cache
def _parser_and_names() -> tuple[argparse.ArgumentParser, list[str]]:
    from apache_beam.options.pipeline_options import PipelineOptions

    parsers: list[argparse.ArgumentParser] = []
    names = PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    return parsers[0], list(names)


def is_beam_flag(flag: str) -> bool:
    parser, _ = _parser_and_names()
    try:
        with _REDIRECTING, contextlib.redirect_stderr(io.StringIO()):
            _, unknown = parser.parse_known_args([flag])
    except SystemExit:  # it wants a value
        return True
    return not unknown


def usual_beam_flags() -> list[str]:
    """A flag for each of Beam's options, to suggest in place of a mistyped one."""
    return [f"--{name}" for name in _parser_and_names()[1]]


def parse_beam_flags(flags: Sequence[str]) -> Any:
    """Beam's `PipelineOptions`. An error names the flag, and does not repeat the values, which may be secret."""
    from apache_beam.options.pipeline_options import PipelineOptions

    if unknown := [flag for flag in flags if flag.startswith("--") and not is_beam_flag(flag.partition("=")[0])]:
        raise SettingsError(f"Beam has no option {unknown[0].partition('=')[0]}", "Check its spelling.")
    complaint = io.StringIO()
    try:
        with _REDIRECTING, contextlib.redirect_stderr(complaint):
            options = PipelineOptions(list(flags))
            options.get_all_options()
    except (SystemExit, ValueError) as error:
        reason = complaint.getvalue().rpartition("error: ")[2].strip() or str(error)
        raise SettingsError(
            f"Beam refuses its options: {reason.partition(': ')[0]}", "Check that option's value."
        ) from None
    return options
