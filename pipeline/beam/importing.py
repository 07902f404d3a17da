"""Imports Beam quickly. The import is most of a small job's time."""

import gc
import importlib
import logging
import sys

_CLOUD_LIBRARIES = ("google.cloud", "google.api_core", "google.auth", "apitools", "boto3")


def import_beam(without_clouds: bool) -> None:
    """For processes that are wholly ours. `without_clouds` leaves Beam as it is where its extras are not installed,
    which halves the time."""
    if "apache_beam" in sys.modules:
        return
    hidden = [name for name in _CLOUD_LIBRARIES if without_clouds and name not in sys.modules]
    gc.disable()
    logging.disable(logging.WARNING)  # it remarks on what it misses
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("apache_beam")
    finally:
        for name in hidden:
            del sys.modules[name]
        logging.disable(logging.NOTSET)
        # Frozen objects are never scanned again, which also keeps their pages shared with forked workers.
        gc.freeze()
        gc.enable()
