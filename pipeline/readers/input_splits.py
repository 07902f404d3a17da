"""Cuts an input into units of work: byte ranges, row groups, and bundles of small files.

No boundary depends on the worker count or on another file's size, so most units outlive a change to the corpus.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline import storage
from pipeline.config import Input
from pipeline.hashing import name_fraction
from pipeline.readers import decoding, selection
from pipeline.readers.blocks import HEAD_BYTES
from pipeline.readers.compression import SUFFIXES, compression_of
from pipeline.readers.discovery import CorpusFile
from pipeline.readers.formats import columnar
from pipeline.readers.sniffing import format_of
from pipeline.storage.parallel import in_parallel

MIN_RANGE_BYTES, MAX_RANGE_BYTES = 4 << 20, 256 << 20
RANGES_PER_FILE = 128
MAX_BUNDLE_BYTES = 64 << 20
_BUNDLE_GROWTH = 1 << 10
_OPENING_COST = 32 << 10


@dataclass(frozen=True, slots=True)
class InputSplit:
    files: list[CorpusFile]
    size: int  # on disk
    start: int = 0  # bytes or row groups of its one file
    stop: int | None = None


def cut_into_splits(files: list[CorpusFile], settings: Input) -> Iterator[InputSplit]:
    large = [file for index, file in enumerate(files) if file.size > max(2 * MIN_RANGE_BYTES, _bundle_bytes(index))]
    ranges = dict(zip(large, in_parallel(lambda file: _ranges(file, settings), large), strict=True))
    bundle: list[CorpusFile] = []
    for index, file in enumerate(files):
        is_large = file.size > 2 * MIN_RANGE_BYTES and file in ranges
        if not is_large:
            bundle.append(file)
        # Each file tosses its own coin, weighted by its size, for whether the bundle ends after it.
        ends = name_fraction(file.path) * _bundle_bytes(index)
        if bundle and (is_large or index == len(files) - 1 or ends < file.size + _OPENING_COST):
            yield InputSplit(bundle, sum(file.size for file in bundle))
            bundle = []
        if is_large:
            yield from ranges[file]


def _bundle_bytes(index: int) -> int:
    """Bundles start small, so that a few files still spread over many workers, and grow, so that a million do."""
    return min(index * _BUNDLE_GROWTH, MAX_BUNDLE_BYTES)


def _ranges(file: CorpusFile, settings: Input) -> list[InputSplit]:
    size = min(max(file.size // RANGES_PER_FILE, MIN_RANGE_BYTES), MAX_RANGE_BYTES)
    kind = settings.input_format or selection.kind_of(file.name)
    if kind in ("jsonl", "parquet") and not file.name.lower().endswith(SUFFIXES):
        head = storage.read_range(file.path, 0, HEAD_BYTES)
        kind = None if compression_of(head) else format_of(file.name, head, settings)
        if kind == "jsonl" and decoding.encoding_of(head, settings.input_encoding)[0] == "utf-8":
            cuts = itertools.pairwise([*range(0, file.size, size), file.size])
            return [InputSplit([file], stop - start, start, stop) for start, stop in cuts]
        if kind == "parquet" and (groups := columnar.row_groups(file.path, file.name)):
            count = min(groups, -(-file.size // size))
            cuts = itertools.pairwise(groups * index // count for index in range(count + 1))
            return [
                InputSplit([file], file.size * stop // groups - file.size * start // groups, start, stop)
                for start, stop in cuts
            ]
    return [InputSplit([file], file.size)]
