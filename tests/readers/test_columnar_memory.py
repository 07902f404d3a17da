"""Parquet and Arrow files whose rows are far larger in memory than on disk."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import Config, DataError
from pipeline.common.errors import BadRecord
from pipeline.common.sizes import Sizes
from pipeline.config.sources import sources_of
from pipeline.readers.discovery import PathSet, discover
from pipeline.readers.fields import Fields
from pipeline.readers.formats.parquet_batches import LIST_ITEM_BYTES, row_sizes
from pipeline.readers.input_splits import InputSplitReader, cut_input
from pipeline.readers.records import ReadContext

TEXT = "word " * 800_000
ROWS = 300  # of 4 MB each


def repeated(rows=ROWS):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [TEXT])


def in_lists(values, each):
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, each, dtype=np.int32), values)


def first_row(path, max_bytes=20_000_000):
    """The first record, once it is known that Python and Arrow together took little memory for it."""
    config = Config(input_dir=str(path), output_dir="unused")
    settings = sources_of(config)[0].settings
    (split,) = cut_input(discover(settings, PathSet(), set()).files, settings, Sizes())
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        batches = iter(InputSplitReader(split, ReadContext(settings, Fields(config, settings), max_bytes)))
        records = next(batches)
        assert tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before < 350e6
    finally:
        tracemalloc.stop()
    return records.values[0]


def write(path, column, **options):
    table = pa.table({"text": column})
    if path.suffix == ".parquet":
        pq.write_table(table, path, **{"compression": "zstd", "store_schema": False} | options)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write(table)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda column: column, TEXT),
        (lambda column: in_lists(column, 1), [TEXT]),
        (lambda column: pa.StructArray.from_arrays([column], ["inner"]), {"inner": TEXT}),
    ],
    ids=["flat", "list", "struct"],
)
def test_rows_that_repeat_one_text_are_read_a_few_at_a_time(tmp_path, name, wrap, expected):
    assert first_row(write(tmp_path / name, wrap(repeated()))) == {"text": expected}


def test_parquet_with_a_dictionary_type_or_shared_prefixes(tmp_path):
    assert first_row(write(tmp_path / "a.parquet", repeated(), store_schema=True)) == {"text": TEXT}
    column = pa.chunked_array([pa.array([TEXT])] * 150)
    path = write(tmp_path / "b.parquet", column, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    assert first_row(path) == {"text": TEXT}


def test_parquet_whose_long_rows_hide_behind_a_short_average(tmp_path):
    column = pa.chunked_array([pa.array([TEXT])] * 150 + [pa.array([""] * 500_000)])
    assert first_row(write(tmp_path / "a.parquet", column, use_dictionary=False)) == {"text": TEXT}


def test_arrow_with_runs_or_views(tmp_path):
    runs = pa.RunEndEncodedArray.from_arrays([ROWS], [TEXT])
    views = pa.ListViewArray.from_arrays([0] * ROWS, [1] * ROWS, [TEXT])
    assert first_row(write(tmp_path / "a.arrow", runs)) == {"text": TEXT}
    assert first_row(write(tmp_path / "b.arrow", views)) == {"text": [TEXT]}


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_one_row_that_repeats_a_text_past_the_limit_is_a_bad_record(tmp_path, name):
    bad = first_row(write(tmp_path / name, in_lists(repeated(), ROWS)))
    assert isinstance(bad, BadRecord) and "--max_record_bytes" in bad.fix


def test_a_parquet_row_of_millions_of_items_is_refused_from_the_footer(tmp_path):
    path = write(tmp_path / "a.parquet", in_lists(pa.nulls(5_000_000, pa.int8()), 5_000_000))
    with pytest.raises(DataError, match=r"(?s)row group 1 is over 20.0 MB.*--max_record_bytes"):
        first_row(path)


def size_in_python(value):
    if isinstance(value, list):
        return sum(LIST_ITEM_BYTES + size_in_python(item) for item in value)
    if isinstance(value, dict | tuple):
        return sum(map(size_in_python, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 0


TEXTS = ["a", None, "longer than twelve bytes", "", "four", "four"]
LISTS = [["a", None], None, [], ["bb", "ccc", "dddd"], ["e"], None]
ARRAYS = [
    *(pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_binary(), pa.string_view())),
    pa.array(TEXTS).dictionary_encode(),
    pa.array([None] * 6, pa.string()).dictionary_encode(),
    pa.RunEndEncodedArray.from_arrays([2, 3, 6], ["aa", None, "b"]),
    *(pa.array(LISTS, kind(pa.string())) for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)),
    pa.array([[text, "x"] if text else None for text in TEXTS], pa.list_(pa.string(), 2)),
    pa.array([{"role": text, "parts": parts} for text, parts in zip(TEXTS, LISTS, strict=True)]),
    pa.array([[("key", text)] if text else None for text in TEXTS], pa.map_(pa.string(), pa.string())),
    pa.array([[parts, parts] for parts in LISTS]),
    pa.array([[1, 2], None, [], [3], [4], []]),
    pa.nulls(6),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.type))
def test_rows_are_measured_as_python_will_hold_them(array):
    for start in range(len(array)):
        part = array[start : start + 4]
        assert list(row_sizes(pa.record_batch([part], ["cell"]))) == list(map(size_in_python, part.to_pylist()))
