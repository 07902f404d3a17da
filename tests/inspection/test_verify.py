import hashlib
import json
import re
import shutil

import pytest
import tensorflow as tf

from tests.support import command, random_documents


def offsets(path):
    data, found = path.read_bytes(), [0]
    while found[-1] < len(data):
        found.append(found[-1] + 16 + int.from_bytes(data[found[-1] :][:8], "little"))
    return found


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def failure(cli, dataset, *flags):
    result = cli("verify", dataset.folder, *flags)
    assert (result.status, result.out) == (1, "")
    return result.err


def test_a_valid_dataset_passes(cli, each_kind):
    result = cli("verify", each_kind.folder)
    assert result.status == 0, result.err
    assert f"{len(each_kind.records())} records" in result.out


@pytest.mark.parametrize(("into", "part"), [(1, "length"), (20, "data")])
def test_a_flipped_bit_is_located(cli, copy_of, into, part):
    path = (dataset := copy_of("lm")).shard_paths()[1]
    start = offsets(path)[2]
    flip(path, start + into)
    assert f"{path}, record 2, byte {start}: the checksum of the record's {part}" in failure(cli, dataset)


@pytest.mark.parametrize("into", [0, 5, 30])
def test_a_cut_is_located(cli, copy_of, into):
    path = (dataset := copy_of("lm")).shard_paths()[0]
    start = offsets(path)[3]
    path.write_bytes(path.read_bytes()[: start + into])
    assert f"{path}, record 3, byte {start}: the file is cut off" in failure(cli, dataset)


def test_gzip_that_lacks_its_end(cli, copy_of):
    path = (dataset := copy_of("gzip")).shard_paths()[0]
    path.write_bytes(path.read_bytes()[:-4])
    assert "the gzip stream is cut off" in failure(cli, dataset)


def test_records_swapped_or_added(cli, copy_of):
    swapped, longer, _ = (dataset := copy_of("lm")).shard_paths()
    data, cut = swapped.read_bytes(), offsets(swapped)[1]
    swapped.write_bytes(data[cut:] + data[:cut])
    longer.write_bytes(longer.read_bytes() + data[:cut])
    errors = failure(cli, dataset)
    assert "SHA-256" in errors and "the file goes on" in errors


@pytest.mark.parametrize("processes", [1, 2])
def test_all_problems_come_at_once(cli, copy_of, processes):
    first, second, third = (dataset := copy_of("indexed")).shard_paths()
    starts = offsets(first)
    flip(first, starts[1] + 20)
    flip(first, starts[4] + 20)
    second.unlink()
    stray = shutil.copy(third, dataset.folder / "dataset_00009_5.tfrecords")
    shutil.copy(third, dataset.folder / "other_00000_5.tfrecords")
    (dataset.folder / f"dataset.index/{third.name}.idx").write_text("0 17\n")
    (dataset.folder / "dataset.tokenizer/tokenizer.model").unlink()
    errors = failure(cli, dataset, "--processes", processes)
    expected = ["record 1,", "record 4,", f"{second} is missing", f"{stray} is not in", ".idx is not", "model is miss"]
    assert [text for text in expected if text not in errors] == []
    assert errors.count("error:") == len(expected)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        ("features.text.length", 255, "has 256 values, and the manifest says 255"),
        ("tokenizer.vocab_size", 100, "the tokenizer's are 0 to 99"),
        ("tokens.padding", 1, "tokens.padding is 1, and the shards hold"),
        ("tokens.written", 1, "tokens.written is 1, and the shards hold"),
        ("splits.train.records", 1, "its shards add up to"),
        ("tokens.written", "many", "is damaged"),
    ],
)
def test_a_manifest_that_disagrees(cli, copy_of, keys, value, message):
    dataset = copy_of("best_fit")
    *outer, last = keys.split(".")
    entry = dataset.manifest
    for key in outer:
        entry = entry[key]
    entry[last] = value
    (dataset.folder / "dataset.manifest.json").write_text(json.dumps(dataset.manifest))
    assert message in failure(cli, dataset)


def test_model_vocab_size_is_held_against_the_highest_id(cli, made):
    dataset = made("gzip")
    highest = max(map(max, dataset.texts()))
    assert cli("verify", dataset.folder, "--model_vocab_size", highest + 1).status == 0
    assert f"at least {highest + 1} rows" in failure(cli, dataset, "--model_vocab_size", highest)


@pytest.mark.parametrize("processes", [1, 2])
def test_damage_among_many_small_shards_is_named(cli, make, processes):
    dataset = make(random_documents(30), files_per=1)
    paths = dataset.shard_paths()
    assert len(paths) > 64
    for path in (paths[37], paths[-1]):
        flip(path, 20)
    assert re.findall(r"error: (.*), record 0", failure(cli, dataset, "--processes", processes)) == [
        str(paths[37]),
        str(paths[-1]),
    ]


@pytest.mark.parametrize("documents", [30, 3000], ids=["small", "large"])
def test_the_shard_that_only_tensorflow_refuses_is_named(cli, make, documents):
    dataset = make(random_documents(documents), chunk_size=64, num_shards=3)
    path = dataset.shard_paths()[1]
    first, *others = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    # Protobuf passes over an unknown field among the features, and TensorFlow's own parser does not.
    example = tf.train.Example.FromString(first)
    example.features.MergeFromString(b"\x10\x01")
    with tf.io.TFRecordWriter(str(path)) as writer:
        for payload in (example.SerializeToString(), *others):
            writer.write(payload)
    data = path.read_bytes()
    dataset.manifest["splits"]["train"]["shards"][1] |= {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    (dataset.folder / "dataset.manifest.json").write_text(json.dumps(dataset.manifest))
    assert re.findall(r"error: (.*?):", failure(cli, dataset)) == [f"TensorFlow cannot parse {path}"]


def test_tensorflow_makes_no_noise(made, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    result = command("verify", made("lm").folder, "--quiet")
    assert (result.returncode, result.stderr) == (0, "")
