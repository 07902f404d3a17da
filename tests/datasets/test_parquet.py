"""Parquet holds the records that TFRecord holds, for every objective."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.common.sizes import Sizes
from pipeline.datasets.containers import text_rows
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.verify import Workers, verify
from tests.datasets.kinds import KINDS, RECORDS, make_kind, plain
from tests.support import random_documents, write_jsonl


@pytest.mark.parametrize("kind", KINDS)
def test_it_holds_the_records_of_tfrecord(make, tokenizers, kind):
    usual = make_kind(make, tokenizers, kind)
    made = make_kind(make, tokenizers, kind, output_format="parquet")
    assert plain(made.records()) == plain(pipeline.open_dataset(made.folder)) == plain(usual.records())
    assert (made.manifest["features"], made.manifest["tokens"]) == (
        usual.manifest["features"],
        usual.manifest["tokens"],
    )
    assert made.manifest["format_version"] == 3
    assert "is valid" in verify(find_dataset(str(made.folder)), None, Workers()).lines[0]


@pytest.mark.parametrize(
    ("kind", "types"),
    [
        ("sft", {"text": "[uint16]", "loss_mask": "[uint8]", "segment_ids": "[uint8]", "positions": "[uint8]"}),
        ("token_classification", {"input_mask": "[uint8]", "label_ids": "[int8]"}),
        ("kept_text", {"label_ids": "int8", "title": "string", "offset": "int64", "weights": "[float]"}),
    ],
)
def test_integers_have_the_narrowest_type(make, tokenizers, kind, types):
    schema = pq.read_schema(make_kind(make, tokenizers, kind, output_format="parquet").shard_paths()[0])
    found = {f.name: f"[{f.type.value_type}]" if pa.types.is_list(f.type) else str(f.type) for f in schema}
    assert types.items() <= found.items()


def test_ids_past_16_bits_are_whole(make, tmp_path):
    words = {f"w{number}": number for number in range(70_000)}
    model = {"type": "WordLevel", "vocab": words, "unk_token": "w0"}
    path = write_jsonl(tmp_path / "tokenizer.json", [{"model": model, "pre_tokenizer": {"type": "Whitespace"}}])
    made = make(["w69999 w65536 w2"], encoder_path=path, separator=1, packing="none", output_format="parquet")
    assert made.texts() == [[69_999, 65_536, 2, 1]]


@pytest.mark.parametrize("settings", [{}, {"packing": "none", "shuffle_records": True, "compression": "zstd"}])
def test_row_groups_do_not_depend_on_how_work_is_cut_and_are_read_in_any_order(make, monkeypatch, settings):
    monkeypatch.setattr(text_rows, "GROUP_BYTES", 700)
    documents = random_documents(150)
    made = make(documents, output_format="parquet", **settings)
    small = Sizes(block_tokens=70, read_tokens=300, token_file_bytes=900, bucket_bytes=4000)
    assert make(documents, sizes=small, output_format="parquet", **settings).shards() == made.shards()
    assert pq.read_metadata(made.shard_paths()[0]).num_row_groups > 10

    expected = make(documents, **settings | {"compression": "none"}).texts()
    records = pipeline.open_dataset(made.folder)
    records[0]["text"][:] = 0  # which must not reach a later read
    order = np.random.default_rng(0).permutation(len(expected))
    assert [records[number]["text"].tolist() for number in [0, *order]] == [expected[number] for number in [0, *order]]
    second_host = pipeline.tf_dataset(made.folder, num_hosts=2, host_index=1).as_numpy_iterator()
    assert [record["text"].tolist() for record in second_host] == expected[len(expected) // 2 :]


def test_a_damaged_page_is_found(make):
    made = make(random_documents(40), output_format="parquet")
    content = bytearray(made.shard_paths()[0].read_bytes())
    content[len(content) // 2] ^= 1
    made.shard_paths()[0].write_bytes(content)
    with pytest.raises(pipeline.DataError, match="record 0: the Parquet data is corrupt"):
        pipeline.open_dataset(made.folder)[0]


def test_kept_bytes_that_are_no_text_are_refused(make, tmp_path):
    pq.write_table(pa.table({"text": ["a b"], "key": [b"\xff"]}), tmp_path / "in.parquet")
    with pytest.raises(pipeline.DataError, match='"key" has bytes that are not UTF-8'):
        make(tmp_path / "in.parquet", packing="none", keep_fields="key", output_format="parquet")


@pytest.mark.parametrize("settings", [{"output_format": "parquet"}, {"trainer": "transformers"}])
def test_its_shards_are_not_taken_for_input(make, tmp_path, settings):
    corpus = write_jsonl(tmp_path / "corpus/a.jsonl", RECORDS).parent
    first = make(corpus, output_dir=corpus / "tokens", **settings)
    assert (
        make(corpus, output_dir=corpus / "tokens", **settings).manifest["fingerprint"] == first.manifest["fingerprint"]
    )
    assert make(corpus, **settings).shards() == first.shards()


def test_a_rerun_does_not_read_its_own_text_under_a_trainers_names(make, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus/a.jsonl", RECORDS).parent
    settings = {"objective": "text", "trainer": "transformers", "output_dir": corpus / "clean", "overwrite": True}
    for _ in range(2):
        assert make(corpus, chunk_size=None, **settings).texts() == [record["text"] for record in RECORDS]
