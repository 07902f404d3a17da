"""Knows Beam's flags without importing Beam, which takes seconds. A test holds the list against Beam's parser."""

import contextlib
import functools
import importlib.util
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.errors import SettingsError

_SOURCES = ("options/pipeline_options.py", "runners/dask/dask_runner.py")


@functools.cache
def beam_flags() -> frozenset[str]:
    spec = importlib.util.find_spec("apache_beam")
    assert spec and spec.origin
    source = "".join((Path(spec.origin).parent / name).read_text("utf-8") for name in _SOURCES)
    source = re.sub(r'(?s)""".*?"""', "", source)  # its docstrings have made-up flags
    calls = re.findall(r"add_(?:value_provider_)?argument\(((?:\s*(?:#.*|['\"]--[\w-]+['\"],?))+)", source)
    return frozenset(flag for call in calls for flag in re.findall(r"['\"](--[\w-]+)['\"]", call))


def parse_beam_flags(flags: Sequence[str]) -> Any:
    """Imports Beam. Its parser's complaint names the flag; the values, which may be secret, are not repeated."""
    from apache_beam.options.pipeline_options import PipelineOptions

    if unknown := [flag for flag in flags if flag.startswith("--") and flag.partition("=")[0] not in beam_flags()]:
        raise SettingsError(f"Beam has no option {unknown[0].partition('=')[0]}", "Check its spelling.")
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            options = PipelineOptions(list(flags))
            options.get_all_options()
    except (SystemExit, ValueError) as error:
        reason = complaint.getvalue().rpartition("error: ")[2].strip() or str(error)
        raise SettingsError(
            f"Beam refuses its options: {reason.partition(': ')[0]}", "Check that option's value."
        ) from None
    return options
