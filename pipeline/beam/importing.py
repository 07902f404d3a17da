"""Imports Beam quickly and quietly. The import is most of a small job's time."""

import gc
import importlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CLOUD_LIBRARIES = ("google.cloud", "google.api_core", "google.auth", "apitools", "boto3")


@contextmanager
def logging_left_alone() -> Iterator[None]:
    """Keeps Beam from configuring the caller's logging: `basicConfig` does nothing while there is a handler."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


def import_beam(without_clouds: bool) -> None:
    """Imports Beam. `without_clouds` imports it as where its extras are not installed, which halves the time.

    That lasts as long as the process, so it is only for a process that is ours and reaches no cloud through Beam.
    """
    if not without_clouds or "apache_beam" in sys.modules:
        return
    hidden = [name for name in _CLOUD_LIBRARIES if name not in sys.modules]
    gc.disable()
    logging.disable(logging.WARNING)  # it remarks on what it misses
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("apache_beam")
    finally:
        for name in hidden:
            del sys.modules[name]
        logging.disable(logging.NOTSET)
        gc.freeze()  # so that the collector never scans Beam's modules
        gc.enable()
