"""The settings of a run. Imports no tokenizer library and no Beam, so that `--help` answers at once."""

from pipeline.config.config import DECLARATIONS, Config, Input

__all__ = ["DECLARATIONS", "Config", "Input"]
