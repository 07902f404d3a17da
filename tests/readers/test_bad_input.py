"""Bad input gets a message with its place, and is never passed over in silence."""

import gzip
import json
import random

import pytest

from pipeline import DataError, SettingsError
from pipeline.common.errors import BadRecord
from pipeline.common.sizes import Sizes
from tests.readers.writers import COMPRESSORS, FORMS, json_lines, one_each, read, save, tar, zipped
from tests.support import jsonl, listing, random_documents

GOOD = random_documents(20)
SMALL_RANGES = Sizes(min_range_bytes=300)  # which must still give the file's own line numbers


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b', r"a.jsonl, line 3: not valid JSON"),
        (
            "a.jsonl",
            '{"body": "a", "meta": {"url": 1}}',
            r'line 1: .* no field "text"; found the fields "body", "meta", "meta.url"',
        ),
        ("a.jsonl", '{"Text": "a"}', r"Did you mean Text\?"),
        ("a.jsonl", '{"text": 12}', r'line 1: field "text" is not text; found the number 12'),
        ("a.jsonl", '{"text": true}', r'field "text" is not text; found true'),
        ("a.jsonl", '{"text": ["a", 0]}', r'field "text" is a list whose item 2 is not text; found the number 0'),
        ("a.jsonl", '"a"\n7', r"line 2: the record is not an object.*; found the number 7"),
        ("a.jsonl", b'"a"\n"caf\xe9"', r"(?s)line 2: byte 0xE9 is not valid UTF-8.*--input_encoding"),
        ("a.jsonl", '"a"\n' + "[" * 100_000, r"line 2: the JSON cannot be read"),
        ("a.txt", b"a\nb\ncaf\xe9", r"(?s)a.txt, line 3: byte 0xE9.*--input_encoding"),
        ("a.txt", "text".encode("utf-16-le"), r"--input_encoding utf-16-le"),
        ("a.json", '[{"text": "a"},\n{"text": }]', r"item 2: not valid JSON.* line 2"),
        ("a.json", '[{"text": "a"}, {"text": "b"}', r"cut off"),
        ("a.json", b'["a",\n"caf\xe9"]', r"line 2: byte 0xE9"),
        ("a.csv", "id,body\n1,text\n2,more\n", r'no column "text"; its columns are "id", "body"'),
        ("a.csv", "id,text\n1,a\n2,b,c\n", r"line 3: the row has 3 cells, and the header 2"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', r"line 2: the quotes do not pair up"),
        ("a.csv", "text,text\na,b\n", r"several columns"),
        ("a.csv", b"id,text\n1,caf\xe9\n", r"line 2: byte 0xE9"),
        ("a.tsv", 'id\ttext\n1\t"Yes" it is\n', r"tsv_unquoted"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", r"Git LFS pointer"),
        ("a.jsonl.gz", "", r"cut off"),
        (
            "a.zip",
            zipped({"b.zip": zipped({"c.tar": tar({"d.zip": zipped({"e.txt": b"x"})})})}),
            r"nested deeper than 3",
        ),
        ("a.zip", zipped({"in/b.jsonl": b'{"text": 1}'}), r"a.zip/in/b.jsonl, line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_the_message_names_the_place_and_the_cause(make, tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        make(save(tmp_path, name, content))
    assert not (tmp_path / "out0").exists()


@pytest.mark.parametrize("name", [name for name in FORMS if not name.lower().endswith(("jsonl", "ndjson", "csv"))])
def test_a_file_cut_anywhere_is_an_error(tmp_path, name):
    content = FORMS[name](GOOD)
    for cut in [len(content) - 1, len(content) - 8, *random.Random(0).sample(range(12, len(content)), 15)]:
        with pytest.raises((DataError, BadRecord)):
            read(save(tmp_path, name, content[:cut]))


@pytest.mark.parametrize("damage", [lambda data: data[:1024], lambda data: data[:1030] + b"x" + data[1031:]])
def test_a_tar_damaged_at_a_header_is_an_error(tmp_path, damage):
    with pytest.raises(DataError, match="cut off or corrupt"):
        read(save(tmp_path, "a.tar", damage(tar(one_each(["one", "two"])))))


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_damaged_later_frame_is_an_error(tmp_path, kind):
    frame = COMPRESSORS[kind](json_lines(GOOD))
    with pytest.raises(DataError, match="corrupt"):
        read(save(tmp_path, f"a.jsonl.{kind}", frame + b"X" + frame[1:]))


def test_skip_does_not_excuse_a_cut_off_file(make, tmp_path):
    with pytest.raises(DataError, match="cut off"):
        make(save(tmp_path, "a.jsonl.gz", gzip.compress(json_lines(GOOD))[:-20]), on_bad_record="skip")


@pytest.fixture
def with_bad_lines(tmp_path):
    return save(tmp_path, "a.jsonl", jsonl(GOOD[:12]) + b"\n{broken\n" + jsonl(GOOD[12:]) + b'{"text": 5}\n')


def test_skip_lists_each_bad_record_and_keeps_the_rest(make, with_bad_lines):
    made = make(with_bad_lines, SMALL_RANGES, on_bad_record="skip", max_bad_records=2, shuffle=True)
    listed = [json.loads(line) for line in (made.folder / "dataset.rejected.jsonl").read_text().splitlines()]
    assert [(entry["file"], entry["line"]) for entry in listed] == [
        (str(with_bad_lines), 14),
        (str(with_bad_lines), 23),
    ]
    assert listed[1]["reason"] == 'field "text" is not text'
    assert made.manifest["documents"]["skipped"]["bad_record"] == 2
    assert made.shards() == make(GOOD, shuffle=True).shards()


@pytest.mark.parametrize("settings", [{}, {"on_bad_record": "skip", "max_bad_records": 1}])
def test_the_limit_counts_over_all_units(make, with_bad_lines, settings):
    with pytest.raises(DataError, match="line 14: not valid JSON"):
        make(with_bad_lines, SMALL_RANGES, **settings)


def test_empty_documents_and_lone_surrogates_are_counted(make):
    made = make([*GOOD, {"text": None}, "", " \n", "half \ud83d here"], remainder="keep")
    assert made.manifest["documents"]["skipped"] == {"empty": 3}
    assert made.manifest["statistics"]["surrogates_replaced"] == 1
    assert made.shards() == make([*GOOD, "half \ufffd here"], remainder="keep").shards()


@pytest.mark.parametrize(
    "name", ["a.jsonl", "array.json", "a.csv", "a.parquet", "a.dat.zst", "a.warc.wet", "texts.zip"]
)
def test_a_record_over_the_limit_is_refused(make, tmp_path, name):
    with pytest.raises(DataError, match="--max_record_bytes"):
        make(save(tmp_path, name, FORMS[name](["fine", "=" * 700_000])), max_record_bytes="100kB")


def test_a_line_over_the_limit_can_be_skipped(make):
    made = make([*GOOD[:5], "a" * 700_000, *GOOD[5:]], max_record_bytes="100kB", on_bad_record="skip")
    assert made.shards() == make(GOOD).shards()


def test_an_archive_of_unknown_files_suggests_include(make, tmp_path):
    path = save(tmp_path, "code.zip", zipped({"a.py": b"print(1)\n" * 50, "b.txt": b"b"}))
    with pytest.raises(SettingsError, match=r"--include '\*.py'"):
        make(path)
    assert read(path, include="*.py") == ["print(1)\n" * 50]


def test_an_arrow_stream_cut_between_batches(tmp_path):
    one_batch = FORMS["stream.arrow"](["hello you"] * 3)[:-8]
    with pytest.raises(DataError, match="cut off"):
        read(save(tmp_path, "a.arrow", one_batch))


def test_stray_quotes_that_swallow_tsv_rows_are_refused_until_a_flag_settles_it(tmp_path):
    path = save(tmp_path, "a.tsv", 'id\ttext\n1\t"I am going\n2\tsecond row\n3\tit was 5"\n')
    with pytest.raises(DataError, match="line 2: a quoted cell spans lines that look like rows"):
        read(path)
    assert read(path, input_format="tsv_unquoted") == ['"I am going', "second row", 'it was 5"']
    assert read(path, input_format="tsv") == ["I am going\n2\tsecond row\n3\tit was 5"]


def test_a_quoted_cell_of_indented_lines_is_no_rows(tmp_path):
    assert read(save(tmp_path, "a.tsv", 'id\ttext\n1\t"if x:\n\tgo()"\n')) == ["if x:\n\tgo()"]


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ('{"text": "PRIVATE', {}),
        ('{"PRIVATE": 1}', {}),
        ('{"text": {"PRIVATE": 1}}', {}),
        ('{"text": ["a", {"PRIVATE": 1}]}', {}),
        ('{"text": "a", "PRIVATE": 1}', {"split_key": "id"}),
        ('{"text": "a", "id": {"PRIVATE": 1}}', {"split_key": "id"}),
        ('{"text": "a", "PRIVATE": 1}', {"keep_fields": "id"}),
    ],
)
def test_only_the_terminal_shows_what_a_bad_record_holds(make, tmp_path, line, settings):
    path = save(tmp_path, "a.jsonl", json_lines(GOOD) + line.encode())
    settings = settings | {"packing": "none"} | ({"validation_fraction": 0.5} if "split_key" in settings else {})
    with pytest.raises(DataError, match="PRIVATE"):
        make(path, **settings)
    made = make(path, on_bad_record="skip", **settings)
    assert made.manifest["documents"]["skipped"]["bad_record"] == 1
    assert not any(b"PRIVATE" in content for content in listing(made.folder).values())
