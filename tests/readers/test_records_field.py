"""--records_field: records inside a wrapper object."""

import gzip
import json
import tracemalloc

import pytest

from pipeline import Config, DataError, Input
from pipeline.common.errors import BadRecord
from pipeline.common.sizes import Sizes
from pipeline.config.sources import sources_of
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import read_file
from pipeline.readers.records import ReadableFile, ReadContext
from tests.readers.writers import read, rows, save, zipped
from tests.support import random_documents

TEXTS = random_documents(12)
RECORDS = rows(TEXTS)
OTHER = {"note": '"data": [', "count": 12345, "more": {"data": [{"text": "no"}], "x": None}, "ids": [[1], {}, 2.5]}
WRAPPERS = {
    "last": ("data", json.dumps(OTHER | {"data": RECORDS})),
    "first, indented": ("data", json.dumps({"data": RECORDS} | OTHER, indent=2)),
    "bare strings": ("data", json.dumps({"data": TEXTS})),
    "dotted": ("hits.hits", json.dumps({"hits": OTHER | {"hits": RECORDS}})),
    "a dot in the key": ("a.b", json.dumps({"a.b": RECORDS})),
    "through a list": ("data.parts", json.dumps({"data": [{"parts": RECORDS[:5]}, {"parts": RECORDS[5:]}]})),
    "a page a line": ("data", "\n".join(json.dumps({"data": page}) for page in (RECORDS[:5], [], RECORDS[5:]))),
    "an array of pages": ("data", json.dumps([{"data": RECORDS[:5]}, {"data": RECORDS[5:]}])),
}


@pytest.mark.parametrize("layout", WRAPPERS)
@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "download"])
def test_the_records_come_back(tmp_path, layout, name):
    field, content = WRAPPERS[layout]
    assert read(save(tmp_path, name, content), records_field=field, sizes=Sizes(min_range_bytes=50)) == TEXTS


def test_in_any_encoding_and_container(tmp_path):
    content = WRAPPERS["first, indented"][1].replace("\n", "\r\n").encode("utf-16")
    assert read(save(tmp_path, "a.zip", zipped({"a.json.gz": gzip.compress(content)})), records_field="data") == TEXTS


def context_of(**settings):
    config = Config(input_dir="a.json", **settings)
    (source,) = sources_of(config)
    return ReadContext(source.settings, Fields(config, source.settings), config.max_record_bytes)


def test_a_block_may_end_anywhere():
    content = json.dumps(OTHER | {"data": ["é", "b"], "after": -1.5e10}, ensure_ascii=False).encode()
    for cut in range(len(content)):
        blocks = iter([b" " * 70_000 + content[:cut], content[cut:]])
        batches = read_file(ReadableFile("a.json", blocks), context_of(records_field="data"))
        assert [value for batch in batches for value in batch.values] == ["é", "b"]


def test_neither_the_records_nor_their_neighbours_are_held():
    thousand = b'{"text": "%s"},' % (b"a" * 200) * 1000
    blocks = [b'{"other": {"rows": [', *[thousand] * 50, b'1]}, "data": [', *[thousand] * 50, b'"last"]}']
    context = context_of(records_field="data")
    tracemalloc.start()
    try:
        count = sum(len(batch.values) for batch in read_file(ReadableFile("a.json", iter(blocks)), context))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 50_001
    assert peak < sum(map(len, blocks)) / 5


def test_a_file_cut_anywhere_is_an_error(tmp_path):
    content = json.dumps({"version": 10, "data": rows(["a", "b"]), "after": {"a": [1]}})
    for cut in range(1, len(content)):
        with pytest.raises(DataError):
            read(save(tmp_path, "a.json", content[:cut]), records_field="data")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"v": 1,\n"Data": []}', r'(?s)line 2: the object has no field "data" .* "v", "Data".*Did you mean Data\?'),
        ('{"data": {"rows": []}}', '(?s)"data" is an object, not a list.*add a dot'),
        ('{"data": 7}', '"data" is the number 7, not a list'),
        ('["a"]', 'expected an object with the field "data", found the text "a"'),
        ('{"data": ["a", {"text": }]}', "item 2: not valid JSON"),
        ('{"data" ["a"]}', "line 1: expected a colon"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(save(tmp_path, "a.json", content), records_field="data")


@pytest.mark.parametrize(
    ("wrapper", "settings", "advice"),
    [
        ({"authors": [{"name": "A"}], "data": RECORDS}, {}, '--records_field "data". '),
        ({"data": RECORDS}, {"text_field": "data.text"}, '--records_field "data", and call the field "text"'),
        ({"hits": {"hits": RECORDS}}, {}, '--records_field "hits.hits"'),
        ({"data": [{"parts": RECORDS}]}, {"records_field": "data"}, '--records_field "data.parts"'),
    ],
)
def test_a_missing_field_advises_it(tmp_path, wrapper, settings, advice):
    path = save(tmp_path, "a.json", json.dumps(wrapper))
    with pytest.raises(BadRecord) as raised:
        read(path, **settings)
    assert advice in raised.value.fix
    assert read(path, records_field=advice.split('"')[1]) == TEXTS


@pytest.mark.parametrize("indent", [None, 1])
def test_a_wrapper_over_the_size_limit_advises_it(make, tmp_path, indent):
    path = save(tmp_path, "a.json", json.dumps({"data": RECORDS * 200}, indent=indent))
    with pytest.raises(DataError, match="--records_field"):
        make(path, max_record_bytes="10kB")
    assert read(path, 10_000, records_field="data") == TEXTS * 200


def test_each_input_may_have_its_own(make, tmp_path):
    inputs = [
        Input(save(tmp_path, "a.json", json.dumps({"data": RECORDS[:4]})), records_field="data"),
        Input(save(tmp_path, "b.json", json.dumps({"rows": RECORDS[4:8]})), records_field="rows"),
        save(tmp_path, "c.json", json.dumps(RECORDS[8:])),
    ]
    assert make(input_dir=inputs).shards() == make(TEXTS).shards()


def test_another_list_is_another_dataset(make, tmp_path):
    path = save(tmp_path, "a.json", json.dumps({"a": RECORDS[:6], "b": RECORDS[6:]}))
    settings = {"output_dir": tmp_path / "out", "keep_work_dir": True, "overwrite": True}
    make(path, records_field="a", **settings)
    assert make(path, records_field="b", **settings).shards() == make(TEXTS[6:]).shards()
