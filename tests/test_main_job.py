"""The default output is the two-line reference, as TensorFlow reads it."""

import hashlib
import json

import pytest

from pipeline import DataError
from pipeline.common.sizes import Sizes
from tests import tiny_tokenizers
from tests.support import FAMILIES, library_encoder, random_documents, reference_records

SEPARATORS = {"bpe": 0, "wordpiece": 3, "unigram": 1, "sentencepiece": 2, "sentencepiece_unigram": 1}


@pytest.mark.parametrize("family", FAMILIES)
def test_output_is_the_reference(make, tokenizers, family):
    documents = [*random_documents(40), "", " \n", "naïve 東京\n  indented", "\u200b"]
    made = make(documents, encoder_path=tokenizers[family], files_per=25, bos=False)
    assert made.texts() == reference_records(documents, library_encoder(tokenizers[family]), SEPARATORS[family], 17)
    assert made.manifest["documents"]["skipped"] == {"empty": 2}


DOCUMENTS = random_documents(60)


@pytest.fixture
def stream(tokenizers):
    encode = library_encoder(tokenizers["bpe"])
    return [token for document in DOCUMENTS for token in [*encode(document), 0]]


def test_the_manifest_accounts_for_every_token_and_byte(make, stream):
    made = make([*DOCUMENTS, ""], files_per=100)
    manifest, records = made.manifest, len(stream) // 17
    assert {key: manifest["documents"][key] for key in ("read", "kept")} == {"read": 61, "kept": 60}
    tokens = {key: manifest["tokens"][key] for key in ("encoded", "added", "written", "dropped", "padding")}
    assert list(tokens.values()) == [len(stream), 0, records * 17, len(stream) % 17, 0]
    assert manifest == json.loads((made.folder / "dataset.manifest.json").read_text())
    for index, shard in enumerate(manifest["splits"]["train"]["shards"]):
        content, count = made.shards()[shard["path"]], min(100, records - 100 * index)
        assert shard["path"] == f"dataset_{index:05}_{count}.tfrecords"
        assert (shard["records"], shard["bytes"], shard["sha256"]) == (
            count,
            len(content),
            hashlib.sha256(content).hexdigest(),
        )
    names = {path.name for path in made.folder.iterdir()}
    assert names == {"dataset.manifest.json", "dataset.tokenizer", *made.shards()}


def test_the_remainder_can_be_kept_or_padded(make, stream):
    assert len(stream) % 17
    assert [token for record in make(DOCUMENTS, remainder="keep").texts() for token in record] == stream
    padded = make(DOCUMENTS, remainder="pad", pad_token="<|end|>", files_per=7)
    text, segments = (
        [value for record in padded.records() for value in record[name]] for name in ("text", "segment_ids")
    )
    assert text == stream + [2] * (-len(stream) % 17)
    assert segments == [1 + stream[at - at % 17 : at].count(0) if at < len(stream) else 0 for at in range(len(text))]
    assert padded.manifest["tokens"]["padding"] == -len(stream) % 17


def test_num_shards_are_near_equal(make):
    made = make(DOCUMENTS, num_shards=7)
    counts = [shard["records"] for shard in made.manifest["splits"]["train"]["shards"]]
    assert (len(counts), max(counts) - min(counts) <= 1) == (7, True)
    assert made.texts() == make(DOCUMENTS).texts()


def test_bos_separator_and_minimum_size(make, tokenizers):
    encode = library_encoder(tokenizers["sentencepiece"])
    least = sorted(len(encode(document)) for document in DOCUMENTS)[20]
    settings = {"bos": True, "separator": ["</s>", 2], "minimum_size": least, "packing": "none"}
    made = make(DOCUMENTS, encoder_path=tokenizers["sentencepiece"], **settings)
    expected = [[1, *ids, 2, 2] for ids in map(encode, DOCUMENTS) if len(ids) >= least]
    assert made.texts() == expected
    assert made.manifest["documents"]["skipped"]["too_short"] == 60 - len(expected) > 0


def test_ids_above_65535(make, tmp_path):
    spec = tiny_tokenizers.bpe_spec()
    spec["model"]["vocab"]["Ġthe"] = 300_000
    made = make(DOCUMENTS, encoder_path=tiny_tokenizers.save(tmp_path / "gaps", spec), shuffle=True, packing="none")
    assert sorted(made.texts()) == sorted([*library_encoder(tmp_path / "gaps")(text), 0] for text in DOCUMENTS)
    assert made.manifest["tokenizer"]["vocab_size"] == 300_001


@pytest.mark.parametrize("settings", [{"ftfy": True}, {"dedupe": True, "validation_fraction": 0.4, "chunk_size": 4}])
def test_long_documents_give_the_same_shards_in_pieces(make, tmp_path, settings):
    long = "\n".join([*DOCUMENTS, "cafÃ© <|endoftext|>", *DOCUMENTS])
    documents = [*DOCUMENTS[:9], long, " " * 9000, long + "!", long, DOCUMENTS[9]]
    whole = make(documents, bos=True, **settings)
    sizes = Sizes(long_document_characters=5000, long_text_bytes=3000, piece_characters=2500)
    (tmp_path / "all.txt").write_text("\f".join(documents), "utf-8")
    for made in (
        make(documents, sizes, bos=True, **settings),
        make(tmp_path / "all.txt", sizes, document_delimiter="\\f", bos=True, **settings),
    ):
        assert made.shards() == whole.shards()
        assert [made.manifest[key] for key in ("documents", "statistics")] == [
            whole.manifest[key] for key in ("documents", "statistics")
        ]


def test_a_long_document_that_turns_bad_leaves_nothing_behind(make, tmp_path):
    (tmp_path / "a.txt").write_bytes(
        "\f".join([*DOCUMENTS[:5], "word " * 200_000 + "@", *DOCUMENTS[5:]]).encode().replace(b"word @", b"\xff")
    )
    made = make(tmp_path / "a.txt", document_delimiter="\\f", on_bad_record="skip", max_record_bytes=10_000)
    assert made.shards() == make(DOCUMENTS).shards()
    assert made.manifest["documents"]["skipped"]["bad_record"] == 1


def test_a_corpus_too_small_for_one_record(make):
    with pytest.raises(DataError, match=r"(?s)too small for one record.*takes 2,049.*--remainder keep"):
        make(["tiny"], chunk_size=None)
