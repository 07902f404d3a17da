"""The module that the first release's pickles of `open_dataset`'s result name."""

from pipeline.loading.random_access import Records

__all__ = ["Records"]
