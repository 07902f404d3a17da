"""The settings. Imports nothing slow, so that `--help` and a bad flag answer at once."""

from pipeline.config.settings import Config, Input

__all__ = ["Config", "Input"]
