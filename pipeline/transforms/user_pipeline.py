"""What the exported transforms take from the user's pipeline, and the one thing that they add to its options."""

import atexit
import functools
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import SetupOptions

from pipeline import storage
from pipeline.runtime.beam.submit import build_wheel, needs_wheel
from pipeline.storage.flags import with_payer, without_credentials

_RUNNERS_ON_THIS_MACHINE = ("direct", "fnapi", "prism", "interactive")
_datasets: weakref.WeakKeyDictionary[Any, list[tuple[str, str]]] = weakref.WeakKeyDictionary()


def datasets_written_by(pipeline: Any) -> list[tuple[str, str]]:
    """The `dataset_key` of each dataset that a pipeline writes so far. No lock keeps its transforms apart."""
    return _datasets.setdefault(pipeline, [])


def dataset_key(folder: str, name: str) -> tuple[str, str]:
    """A dataset's folder and name, the same however the folder is spelled."""
    return folder if storage.is_url(folder) else os.path.realpath(folder), name


def label_for(transform: object, *paths: str) -> str:
    """A default label that tells two datasets apart. It has no slash, which Beam takes for nesting."""
    return f"{type(transform).__name__}({' '.join(paths).replace('/', ' ').strip()})"


def runs_on_dataflow(pipeline: Any) -> bool:
    return "dataflow" in _runner_name(pipeline)


def launcher_flags(pipeline: Any, requester_pays: bool) -> tuple[str, ...]:
    """Those of the pipeline's options that say how to reach an object store, as flags."""
    options = pipeline.options.get_all_options(drop_default=True)
    flags = [flag for name, value in options.items() for flag in _as_flags(name, value)]
    return with_payer(storage.client_flags(flags), requester_pays)


def worker_flags(pipeline: Any, requester_pays: bool) -> tuple[str, ...]:
    """The storage flags that go into the graph. Dataflow stores that, and its workers get the options anyway."""
    flags = launcher_flags(pipeline, requester_pays)
    return without_credentials(flags) if runs_on_dataflow(pipeline) else flags


def stage_wheel(pipeline: Any) -> None:
    """Has workers that start from Beam's own image install this package, unless the user has staged it."""
    if any(name in _runner_name(pipeline) for name in _RUNNERS_ON_THIS_MACHINE):
        return
    setup = pipeline.options.view_as(SetupOptions)
    packages = setup.extra_packages or []
    is_staged = any(os.path.basename(path).startswith("tfrecord_pipeline-") for path in packages)
    if not is_staged and needs_wheel(pipeline.options.get_all_options(), runs_on_dataflow(pipeline)):
        setup.extra_packages = [*packages, _wheel()]


@functools.cache
def _wheel() -> str:
    """The workers' wheel. It lasts as long as this process, since the user decides when the pipeline is submitted."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return build_wheel(folder)


def _runner_name(pipeline: Any) -> str:
    return type(pipeline.runner).__name__.lower()


def _as_flags(name: str, value: object) -> Iterator[str]:
    for item in value if isinstance(value, list | tuple) else [value]:
        if item is True:
            yield f"--{name}"
        elif isinstance(item, dict):
            yield f"--{name}={json.dumps(item)}"
        elif item:
            yield f"--{name}={item}"
