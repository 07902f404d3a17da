"""The paths of a dataset's files beside its shards."""

import re

from pipeline import storage

SUFFIX = ".manifest.json"
REPORT_HEAD_BYTES = 4096
VALIDATION_SPLIT = r"validation(?:_[A-Za-z0-9_-]+)?"  # a regular expression for the name of any split but train
DOCUMENTS = "documents"  # what a `TableFile` may hold, beside the index of a split's records
BY_ID = "ids"
DIGESTS = "digests"

# How every release's report begins.
_REPORT_HEAD = re.compile(
    rb'<!DOCTYPE html>\s*<html lang="en">\s*<head>\s*(<meta [^<>]*>\s*)+<title>[^<>]*: dataset report</title>'
)


def manifest_path(folder: str, name: str) -> str:
    return storage.join(folder, name + SUFFIX)


def lock_path(folder: str, name: str) -> str:
    return storage.join(folder, f".{name}.lock")


def tokenizer_folder(name: str) -> str:
    """The saved tokenizer's folder, relative to the dataset's."""
    return f"{name}.tokenizer"


def index_folder(name: str) -> str:
    """The folder of the shards' indexes, in which no trainer's glob finds them, relative to the dataset's."""
    return f"{name}.index"


def documents_folder(name: str) -> str:
    """The folder of the table of documents, relative to the dataset's."""
    return f"{name}.documents"


def table_file_path(name: str, holds: str, number: int) -> str:
    """The path of a `TableFile`. No reader of the folder takes an index for a part of the table."""
    file = f"provenance-{number:05}.parquet" if holds == DOCUMENTS else f"_index-{holds}-{number:05}"
    return f"{documents_folder(name)}/{file}"


def rejected_name(name: str) -> str:
    """The list of the bad records that were skipped, relative to the dataset's folder."""
    return f"{name}.rejected.jsonl"


def report_name(name: str) -> str:
    """Where `report` writes by default, relative to the dataset's folder."""
    return f"{name}.report.html"


def is_report(content: bytes) -> bool:
    """Whether a file is a page that `report` wrote, in any release. Its first `REPORT_HEAD_BYTES` are enough."""
    return _REPORT_HEAD.match(content.lstrip()) is not None


def is_inside_folder(relative: str) -> bool:
    """Whether a stored path names something inside the folder that it is relative to."""
    return not {"", ".", ".."} & set(relative.split("/")) and "\0" not in relative
