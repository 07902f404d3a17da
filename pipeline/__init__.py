"""Text corpora in, training-ready TFRecords out. `__all__` is the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.api import run
    from pipeline.common.errors import DataError, PipelineError, SettingsError
    from pipeline.config import Config, Input
    from pipeline.datasets.random_access import open_dataset
    from pipeline.datasets.tf_data import tf_dataset
    from pipeline.transforms.create_dataset import CreateDataset
    from pipeline.transforms.read_dataset import ReadDataset
    from pipeline.transforms.write_dataset import WriteDataset

__version__ = "2.0.0"
__all__ = [
    "Config",
    "CreateDataset",
    "DataError",
    "Input",
    "PipelineError",
    "ReadDataset",
    "SettingsError",
    "WriteDataset",
    "open_dataset",
    "run",
    "tf_dataset",
]

# Imported on first use, since a training machine lacks most dependencies, and workers must not import Beam.
_HOMES = {
    "Config": "pipeline.config",
    "Input": "pipeline.config",
    "DataError": "pipeline.common.errors",
    "PipelineError": "pipeline.common.errors",
    "SettingsError": "pipeline.common.errors",
    "run": "pipeline.api",
    "open_dataset": "pipeline.datasets.random_access",
    "tf_dataset": "pipeline.datasets.tf_data",
    "CreateDataset": "pipeline.transforms.create_dataset",
    "WriteDataset": "pipeline.transforms.write_dataset",
    "ReadDataset": "pipeline.transforms.read_dataset",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
