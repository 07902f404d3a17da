"""The batches that the packages pass to one another: texts, tokenized documents and features."""

from pipeline.batches.features import Feature

__all__ = ["Feature"]  # the first release's pickles of `open_dataset`'s result name it here
