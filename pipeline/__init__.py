"""Text corpora in, training-ready TFRecords out. `__all__` is the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.api import run
    from pipeline.beam.create_dataset import CreateDataset
    from pipeline.beam.read_dataset import ReadDataset
    from pipeline.beam.write_dataset import WriteDataset
    from pipeline.config import Config, Input
    from pipeline.errors import DataError, PipelineError, SettingsError
    from pipeline.loading.random_access import open_dataset
    from pipeline.loading.tf_data import tf_dataset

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

# Imported on first use, so that `--help` does not wait for NumPy.
_HOMES = {
    "Config": "pipeline.config",
    "Input": "pipeline.config",
    "DataError": "pipeline.errors",
    "PipelineError": "pipeline.errors",
    "SettingsError": "pipeline.errors",
    "run": "pipeline.api",
    "open_dataset": "pipeline.loading.random_access",
    "tf_dataset": "pipeline.loading.tf_data",
    "CreateDataset": "pipeline.beam.create_dataset",
    "WriteDataset": "pipeline.beam.write_dataset",
    "ReadDataset": "pipeline.beam.read_dataset",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
