import json
import shutil

import pytest

from tests.support import command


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


def test_a_sound_dataset_passes(cli, each_kind):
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


def test_tensorflow_makes_no_noise(made, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    result = command("verify", made("lm").folder, "--quiet")
    assert (result.returncode, result.stderr) == (0, "")
