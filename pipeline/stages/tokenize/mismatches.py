"""Gives the document's place where --tokenizer_engine differs from the tokenizer's own library."""

from pipeline.common.errors import DataError, EngineMismatch
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.records import place
from pipeline.readers.split_reader import lines_before
from pipeline.stages.tokenize.skipped import RecordPlace


def placed(mismatch: EngineMismatch, split: InputSplit, record: RecordPlace, note: str = "") -> DataError:
    """The error for a mismatch in this record. `note` follows the place."""
    number = record.number + (lines_before(split) if record.counted_in == "line" else 0)
    what, fix = mismatch.problems[0]
    return DataError(f"{place(record.file, record.counted_in, number)}{note}: {what}", fix)
