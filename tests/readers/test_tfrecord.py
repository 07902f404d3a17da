"""TFRecord and ArrayRecord files as a corpus. Google's libraries write them all."""

import pytest

from pipeline import DataError, SettingsError
from tests.readers.writers import array_record, example, read, rows, save, tar, tfrecords
from tests.support import random_documents, write_jsonl

DOCUMENTS = random_documents(30)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize(
    "name",
    [
        "a.tfrecord",
        "a.TFRecords.gz",
        "a.tf_record",
        "a.tfrec.zlib",
        "a.tfrecord.gz-00000-of-00002",
        "c4-train.tfrecord-00000-of-01024",
    ],
)
def test_the_usual_names_are_found_in_a_folder(tmp_path, name, compression):
    save(tmp_path, name, tfrecords(rows(DOCUMENTS), compression))
    save(tmp_path, f"empty-{name.removesuffix('.gz')}", tfrecords([], compression))
    assert read(tmp_path) == DOCUMENTS


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_the_content_tells_where_the_name_does_not(tmp_path, compression):
    content = tfrecords(rows(DOCUMENTS), compression)
    assert read(save(tmp_path, "in/part-0", content)) == DOCUMENTS
    assert read(tmp_path / "in", input_format="tfrecord") == DOCUMENTS
    assert read(save(tmp_path, "a.tar", tar({"a.tfrecords": content}))) == DOCUMENTS


@pytest.mark.parametrize("start", [b"\x1f\x8b", b"\x78\x9c"])
def test_a_first_length_that_looks_like_compression(tmp_path, start):
    overhead = len(example({"text": "x" * 30_000})) - 30_000
    text = "x" * (int.from_bytes(start, "little") - overhead)
    content = tfrecords([{"text": text}])
    assert content.startswith(start)
    assert read(save(tmp_path, "a.tfrecord", content)) == [text]


def test_text_that_starts_as_zlib_does_is_text(tmp_path):
    assert read(save(tmp_path, "a.txt", "x^2 + y^2 = z^2")) == ["x^2 + y^2 = z^2"]


def test_a_dataset_that_tfds_wrote_gives_the_shards_of_its_text(make, tmp_path):
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        {
            "text": tfds.features.Text(),
            "label": tfds.features.ClassLabel(names=["a", "b"]),
            "meta": {"url": tfds.features.Text()},
        }
    )
    records = [{"text": text, "label": 1, "meta": {"url": f"u{n}"}} for n, text in enumerate(DOCUMENTS)]
    folder = tmp_path / "c4"
    for shard in range(2):
        payloads = map(features.serialize_example, records[shard * 15 :][:15])
        save(folder, f"c4-train.tfrecord-0000{shard}-of-00002", tfrecords(payloads))
    features.save_config(folder)
    save(folder, "dataset_info.json", "{}")
    assert (folder / "label.labels.txt").exists()
    assert make(folder).shards() == make(DOCUMENTS).shards()
    urls = [f"u{n}" for n in range(30)]
    assert read(folder, text_field="meta.url") == read(folder, text_field="meta/url") == urls


def test_features_are_fields(make, tmp_path):
    records = [
        {"text": ["Owls fly.", "They hunt."], "score": 0.7, "year": 2020, "image": b"\xff\xd8", "note": None},
        {"text": "Too low.", "score": 0.6, "year": 2020},
        {"text": "Too old.", "score": 0.9, "year": 1999},
        {"text": None, "score": 0.9, "year": 2020},
    ]
    path = save(tmp_path, "a.tfrecord", tfrecords(records))
    made = make(path, packing="none", where="score >= 0.7 and year > 2000")
    assert made.shards() == make(["Owls fly.\n\nThey hunt."], packing="none").shards()
    assert made.manifest["documents"]["read"] == 4


def test_a_list_of_one_is_a_list_if_the_feature_is(make, tmp_path):
    records = [
        {"text": "Both.", "topics": ["cat", "dog"], "label": [0, 2], "ids": [1, 2]},
        {"text": "Only a part of the word.", "topics": ["category"], "label": [1], "ids": [3]},
        {"text": "One.", "topics": ["cat"], "label": [1], "ids": [4]},
    ]
    path = save(tmp_path, "a.tfrecord", tfrecords(records))
    assert make(path, packing="none", where='"cat" in topics').manifest["documents"]["kept"] == 2
    save(tmp_path, "in/1.tfrecord", tfrecords(records[:2]))
    save(tmp_path, "in/2.tfrecord", tfrecords(records[2:]))
    settings = {"objective": "classification", "keep_fields": ["ids"]}
    assert make(tmp_path / "in", **settings).shards() == make(records, **settings).shards()


def test_a_sentence_of_one_word(make, tmp_path):
    records = [{"tokens": ["Owls"], "ner_tags": [1]}]
    path = save(tmp_path, "a.tfrecord", tfrecords(records))
    assert (
        make(path, objective="token_classification").shards()
        == make(records, objective="token_classification").shards()
    )


def test_messages_as_tfds_stores_them(make, tmp_path):
    import tensorflow_datasets as tfds

    message = {"role": tfds.features.Text(), "content": tfds.features.Text()}
    features = tfds.features.FeaturesDict({"messages": tfds.features.Sequence(message)})
    records = [{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Owls fly."}]}]
    path = save(tmp_path, "a.tfrecord", tfrecords(map(features.serialize_example, records)))
    settings = {"objective": "sft", "chunk_size": 80}
    assert make(path, **settings).shards() == make(records, **settings).shards()


def test_bad_records_are_named_and_can_be_skipped(make, tmp_path):
    records = [
        {"text": "Fine."},
        {"text": "Flipped."},
        b"raw text",
        {"text": b"\xff"},
        {"body": "x"},
        *rows(["y" * 999]),
    ]
    path = save(tmp_path, "a.tfrecord", tfrecords([*records, {"text": "Last."}]).replace(b"Flipped", b"Flopped"))
    with pytest.raises(DataError, match=r"a\.tfrecord, item 2: the checksum"):
        make(path, packing="none")
    made = make(path, packing="none", on_bad_record="skip", max_record_bytes=500)
    assert made.shards() == make(["Fine.", "Last."], packing="none").shards()
    reasons = (made.folder / "dataset.rejected.jsonl").read_text().splitlines()
    expected = ["checksum", "not a tf.train.Example", "not valid UTF-8", "has no field", "is over"]
    assert [part in reason for part, reason in zip(expected, reasons, strict=True)] == [True] * 5


def test_a_file_cut_inside_a_record_is_an_error(tmp_path):
    first = len(tfrecords(rows(["one"])))
    content = tfrecords(rows(["one", "two"]))
    for cut in set(range(1, len(content))) - {first}:
        with pytest.raises(DataError, match=f"item {1 + (cut > first)}: the file is cut off"):
            read(save(tmp_path, "a.tfrecord", content[:cut]))


def test_another_format_under_the_name(tmp_path):
    path = write_jsonl(tmp_path / "a.tfrecord", DOCUMENTS)
    with pytest.raises(DataError, match=r"(?s)is not a TFRecord file.*--input_format"):
        read(path)
    assert read(path, input_format="jsonl") == DOCUMENTS


def test_token_ids_are_no_corpus(make, tmp_path):
    shard = save(tmp_path / "in", "owt_0_1.tfrecords", tfrecords([{"text": [5, 6, 7]}]))
    with pytest.raises(DataError, match="already tokenized"):
        make(shard, on_bad_record="skip")
    with pytest.raises(SettingsError, match=r"(?s)1 already tokenized.*Give the text"):
        make(shard.parent)
    save(shard.parent, "owt_1_30.tfrecords", tfrecords(rows(DOCUMENTS)))
    manifest = make(shard.parent).manifest
    assert manifest["documents"]["read"] == 30
    assert manifest["passed_over"] == {"already tokenized": {"count": 1, "examples": [str(shard)]}}


def test_a_folder_of_array_records_as_tfds_writes_it(tmp_path):
    save(tmp_path, "c4-train.array_record-00000-of-00002", array_record(rows(DOCUMENTS[:9])))
    save(tmp_path, "c4-train.array_record-00001-of-00002", array_record(rows(DOCUMENTS[9:]), ""))
    save(tmp_path, "ids.array_record", array_record([{"text": [1, 2, 3]}]))
    save(tmp_path, "label.labels.txt", "yes\nno\n")
    assert read(tmp_path) == DOCUMENTS


def test_an_array_record_is_known_by_content_also_in_an_archive(tmp_path):
    content = array_record(rows(DOCUMENTS))
    assert read(save(tmp_path, "shard", content)) == DOCUMENTS
    assert read(save(tmp_path, "a.tar", tar({"a.array_record": content}))) == DOCUMENTS


def test_a_damaged_array_record_is_an_error(tmp_path):
    content = array_record(rows(["Owls fly.", "Elk walk."]), "group_size:1,uncompressed")
    with pytest.raises(DataError, match="cut off, corrupt or not ArrayRecord"):
        read(save(tmp_path, "a.array_record", content.replace(b"Elk", b"Eel")))


def test_the_first_item_of_a_feature_that_never_has_two(tmp_path):
    path = save(tmp_path, "a.tfrecord", tfrecords([{"answers/text": "France"}]))
    assert read(path, text_field="answers.text.0") == ["France"]
