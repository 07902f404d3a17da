"""Any documents, in any format, cut into input splits anywhere, come back the same."""

import json
import random
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from pipeline.common.errors import BadRecord, DataError
from pipeline.common.sizes import Sizes
from pipeline.readers.blocks import HEAD_BYTES
from tests.readers.writers import COMPRESSORS, FORMS, json_lines, read, save, table, tar
from tests.support import random_documents

PIECES = [
    "a",
    "word ",
    '"',
    ",",
    ";",
    "\t",
    "\n",
    "\n\n",
    "\\",
    "é",
    "東",
    "😀",
    "\u2028",
    "\x85",
    "{",
    "]",
    "text",
    "\x0c",
]


def awkward_documents(rng):
    return ["x" + "".join(rng.choices(PIECES, k=rng.choice([0, 1, 5, 300]))) for _ in range(rng.randint(2, 20))]


@pytest.mark.parametrize("name", FORMS)
def test_any_documents_come_back(tmp_path, name):
    for seed in range(8):
        rng = random.Random(seed)
        sizes = Sizes(
            block_bytes=rng.choice([16, 61, 4096]),
            min_range_bytes=rng.choice([1, 7, 100, 1 << 20]),
            long_text_bytes=rng.choice([10, 1 << 20]),
        )
        documents = awkward_documents(rng)
        assert read(save(tmp_path, name, FORMS[name](documents)), sizes=sizes) == documents, seed


@pytest.mark.parametrize("size", range(1, 14))
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_byte_ranges_share_the_lines_out_exactly(tmp_path, size, line_end):
    sizes = Sizes(min_range_bytes=size, block_bytes=5)
    documents = ["a", "bb", "c" * 30, "d", "é"]
    content = b"\xef\xbb\xbf" + (line_end * (1 + size % 2)).join(json.dumps(one).encode() for one in documents)
    assert read(save(tmp_path, "a.jsonl", content), sizes=sizes) == documents


@pytest.mark.parametrize("delimiter", ["<|endoftext|>", "\n", "\n\n"])
@pytest.mark.parametrize("seed", range(6))
def test_a_delimiter_cuts_as_str_split_does(tmp_path, delimiter, seed):
    rng = random.Random(seed)
    sizes = Sizes(block_bytes=rng.choice([1, 3, 50]), long_text_bytes=rng.choice([4, 1000]))
    # The readers look at a file's head first, in one block.
    content = "x" * HEAD_BYTES + delimiter.join(awkward_documents(rng)) + "end"
    path = save(tmp_path, "a.txt", content.replace("\n", rng.choice(["\n", "\r\n"])))
    assert read(path, sizes=sizes, document_delimiter=delimiter.replace("\n", "\\n")) == content.split(delimiter)


def test_every_form_gives_the_same_shards(make, tmp_path):
    documents = random_documents(30)
    expected = make(documents, shuffle=True).shards()
    for name in ("a.parquet", "a.csv", "openwebtext.tar.xz", "indented.json"):
        assert make(save(tmp_path, name, FORMS[name](documents)), shuffle=True).shards() == expected


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_compression_is_known_by_content_and_every_frame_is_read(tmp_path, kind):
    frames = [COMPRESSORS[kind](json_lines([text])) for text in ("one", "two", "three")]
    assert read(save(tmp_path, "plain-name.jsonl", b"".join(frames) + b"\0" * 4)) == ["one", "two", "three"]
    assert read(save(tmp_path, f"not-compressed.jsonl.{kind}", json_lines(["one"]))) == ["one"]


def test_zstd_long_windows_and_skippable_frames(tmp_path):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, hash_log=10, chain_log=10)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    content = b"\x50\x2a\x4d\x18\x02\0\0\0hi" + stream.compress(json_lines(["far"])) + stream.flush()
    assert read(save(tmp_path, "a.jsonl.zst", content)) == ["far"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["a.jsonl", "array.json", "a.csv"])
def test_byte_order_marks(tmp_path, name, encoding):
    documents = ["naïve\nline", "😀"]
    content = FORMS[name](documents).decode().encode(encoding)
    assert read(save(tmp_path, name, content)) == documents


def test_a_declared_encoding(tmp_path):
    assert read(save(tmp_path, "a.txt", "café\r\n".encode("cp1252")), input_encoding="cp1252") == ["café\n"]
    assert read(save(tmp_path, "b.txt", "café".encode("utf-16-be")), input_encoding="utf-16-be") == ["café"]


def test_json_as_programs_save_it(tmp_path):
    content = '\r\n{"text": "a\\r\\nb", "score": NaN, "n": 1e999}\r\n  \r\n\ufeff{"text": ["c", "d"]}\r\n{"text": null}'
    assert read(save(tmp_path, "a.jsonl", content)) == ["a\r\nb", "c\n\nd", ""]


def test_nested_and_several_fields(tmp_path):
    rows = [{"title": "T", "body": {"main": "B"}}, {"title": None, "body": {"main": "C"}}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", save(tmp_path, "a.json", json.dumps(rows))):
        assert read(path, text_field=["title", "body.main"]) == ["T\n\nB", "C"]


@pytest.mark.parametrize(
    "content",
    [
        'Export of 2024\n\nid,Text\n1,"a, b"\n2,"c\r\nd"\n',
        'sep=;\nid; text ;\n1;a, b;\n2;"c\nd"\n',
        'Title,,\nTEXT,id,\n"a, b",1,\n\n"c\nd",2,',
        'id, text\n1, "a, b"\n2, "c\nd"\n',
        'text\n"a, b"\n"c\nd"\n',
        'id,text\n1,"a, b"\nid,text\n2,"c\nd"\n',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, content):
    assert read(save(tmp_path, "a.csv", content)) == ["a, b", "c\nd"]


def test_a_cell_of_megabytes(tmp_path):
    assert read(save(tmp_path, "a.csv", table(["long\n" * 600_000]))) == ["long\n" * 600_000]


def test_tsv_without_quoting(tmp_path):
    path = save(tmp_path, "a.tsv", 'id\ttext\n1\t"Yes" it is\n')
    assert read(path, input_format="tsv_unquoted") == ['"Yes" it is']


def test_only_needed_parquet_columns_are_decoded(tmp_path):
    content = pa.table({"text": ["kept"], "other": ["x" * 5000]})
    pq.write_table(content, tmp_path / "a.parquet", compression="none", write_statistics=False)
    start = pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(1).dictionary_page_offset
    data = bytearray((tmp_path / "a.parquet").read_bytes())
    data[start : start + 100] = b"\xff" * 100
    assert read(save(tmp_path, "a.parquet", bytes(data))) == ["kept"]


def test_a_hugging_face_dataset_folder(tmp_path):
    for name in ("state.json", "dataset_info.json", "cache-0123456789abcdef.arrow"):
        save(tmp_path, name, "{}")
    save(tmp_path, "data-00000-of-00001.arrow", FORMS["stream.arrow"](["a", "b"]))
    assert read(tmp_path) == ["a", "b"]


def test_joined_tars_and_members_named_to_escape(tmp_path):
    content = tar({"../escape.txt": b"one", "no-extension": b"two"}) + tar({"/abs.txt": b"three"})
    assert read(save(tmp_path / "in", "a.tar", content)) == ["one", "two", "three"]
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a.tar"]


def test_planning_and_reading_agree_on_the_form_of_json(tmp_path):
    sizes = Sizes(min_range_bytes=30_000)
    path = save(tmp_path, "a.json", '{"text": "' + "a" * 80_000 + '",\n "id": 0}\n{"text": "b"}')
    with pytest.raises(BadRecord, match="not valid JSON"):
        read(path, sizes=sizes)
    assert read(path, sizes=sizes, input_format="json") == ["a" * 80_000, "b"]


def test_json_under_a_name_that_tells_nothing(tmp_path):
    assert read(save(tmp_path, "dump.gz", COMPRESSORS["gz"](FORMS["indented.json"](["a", "b"])))) == ["a", "b"]
    assert read(save(tmp_path / "in", "part-00000", json_lines(["a", "b"])).parent, include="part-*") == ["a", "b"]


def test_tables_with_marks_joined_by_cat(tmp_path):
    assert read(save(tmp_path, "a.csv", '\ufeff"id",text\n1,a\n' * 2)) == ["a", "a"]


def test_an_unused_part_of_a_nested_column_is_not_decoded(tmp_path):
    meta = pa.StructArray.from_arrays([pa.array(["a"]), pa.array([2**62], pa.timestamp("us"))], ["text", "when"])
    pq.write_table(pa.table({"meta": meta}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", text_field="meta.text") == ["a"]


@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_header_may_be_long_but_not_huge(tmp_path, tar_format):
    def archive(name_length):
        member = tarfile.TarInfo("a" * name_length + ".txt")
        member.size = 4
        return save(tmp_path, "a.tar", member.tobuf(tar_format) + b"Owls".ljust(3 * tarfile.BLOCKSIZE, b"\0"))

    assert read(archive(5000)) == ["Owls"]
    with pytest.raises(DataError, match="a header is too long"):
        read(archive(2 << 20))
