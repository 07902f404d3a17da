"""Cuts an input into input splits, which are read independently: byte ranges, row groups, and bundles of small files.

No boundary depends on the worker count or on another file's size, so most splits outlive a change to the corpus.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline import storage
from pipeline.common.compressed_list import CompressedList, batched
from pipeline.common.hashing import name_fraction
from pipeline.common.sizes import Sizes
from pipeline.common.threads import in_parallel
from pipeline.config import Input
from pipeline.readers import blocks, selection
from pipeline.readers.blocks import HEAD_BYTES
from pipeline.readers.compression import SUFFIXES, compression_of
from pipeline.readers.discovery import CorpusFile
from pipeline.readers.formats import columnar
from pipeline.readers.sniffing import format_of
from pipeline.storage import hub

MAX_RANGE_BYTES = 256 << 20
RANGES_PER_FILE = 128
MAX_BUNDLE_BYTES = 64 << 20
_BUNDLE_GROWTH = 1 << 10
_FILES_CUT_AT_ONCE = 1 << 12
_OPENING_COST = 32 << 10  # opening a file takes as long as reading this many bytes
_MIN_FOOTERS_PER_SPLIT = 16  # every split of a Parquet object downloads the footer again


@dataclass(frozen=True, slots=True)
class InputSplit:
    """What one task reads: some whole files, or a part of one."""

    files: list[CorpusFile]
    size: int  # on disk
    start: int = 0  # bytes or row groups of its one file
    stop: int | None = None


class InputSplits(CompressedList[InputSplit]):
    """The splits of a huge input."""

    item_type = InputSplit
    page_items = 32  # a split may have thousands of files


def cut_into_splits(files: Sequence[CorpusFile], settings: Input, sizes: Sizes) -> Iterator[InputSplit]:
    """The splits of an input, in the order of its files."""
    bundle: list[CorpusFile] = []
    for index, file, own_splits in _with_own_splits(files, settings, sizes):
        is_large = bool(own_splits)
        if not is_large:
            bundle.append(file)
        # A hash of the file's name, weighted by its size, decides whether the bundle ends after it.
        ends_bundle = name_fraction(hub.without_revision(file.path)) * _bundle_bytes(index) < file.size + _OPENING_COST
        if bundle and (is_large or ends_bundle or index == len(files) - 1):
            yield InputSplit(bundle, sum(file.size for file in bundle))
            bundle = []
        yield from own_splits


def _with_own_splits(
    files: Sequence[CorpusFile], settings: Input, sizes: Sizes
) -> Iterator[tuple[int, CorpusFile, list[InputSplit]]]:
    """Each file with its position and, if it is too large to share a split, its own splits."""
    for batch in batched(enumerate(files), _FILES_CUT_AT_ONCE):
        large = {
            index: file for index, file in batch if file.size > max(2 * sizes.min_range_bytes, _bundle_bytes(index))
        }
        cut = dict(zip(large, in_parallel(lambda file: _cut_file(file, settings, sizes), large.values()), strict=True))
        yield from ((index, file, cut.get(index, [])) for index, file in batch)


def _bundle_bytes(index: int) -> int:
    """A bundle's usual size. It grows, so that a few files spread over many workers and a million make few tasks."""
    return min(index * _BUNDLE_GROWTH, MAX_BUNDLE_BYTES)


def _cut_file(file: CorpusFile, settings: Input, sizes: Sizes) -> list[InputSplit]:
    """The splits of one large file. Only uncompressed JSON Lines and Parquet can be read from the middle."""
    split_bytes = min(max(file.size // RANGES_PER_FILE, sizes.min_range_bytes), MAX_RANGE_BYTES)
    kind = settings.input_format or selection.kind_of(file.name)
    if kind in ("jsonl", "parquet") and not file.name.lower().endswith(SUFFIXES):
        with file.open() as stream:
            head = stream.read(HEAD_BYTES)
            kind = None if compression_of(head) else format_of(file.name, head, settings)
            if kind == "jsonl" and blocks.encoding_of(head, settings.input_encoding)[0] == "utf-8":
                cuts = itertools.pairwise([*range(0, file.size, split_bytes), file.size])
                return [InputSplit([file], stop - start, start, stop) for start, stop in cuts]
            if kind == "parquet":
                return _cut_by_row_groups(file, columnar.read_footer(stream, file.name), split_bytes)
    return [InputSplit([file], file.size)]


def _cut_by_row_groups(file: CorpusFile, footer: columnar.Footer, split_bytes: int) -> list[InputSplit]:
    groups = footer.row_groups
    if not groups:
        return [InputSplit([file], file.size)]
    if storage.is_url(file.path):
        split_bytes = max(split_bytes, footer.size * _MIN_FOOTERS_PER_SPLIT)
    count = min(groups, math.ceil(file.size / split_bytes))
    cuts = itertools.pairwise(groups * index // count for index in range(count + 1))
    return [
        InputSplit([file], file.size * stop // groups - file.size * start // groups, start, stop)
        for start, stop in cuts
    ]
