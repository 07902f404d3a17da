"""The settings of a run: how they are declared, parsed and checked."""

from pipeline.config.settings import DECLARATIONS, Config, Input

__all__ = ["DECLARATIONS", "Config", "Input"]
