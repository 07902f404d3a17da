"""Damage to ArrayRecord, raw and Megatron shards is found and named."""

import json
import shutil

import pytest

import pipeline


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def errors(cli, dataset):
    result = cli("verify", dataset.folder)
    assert result.status == 1
    return result.err


def test_a_damaged_array_record_is_named_and_the_others_are_read(cli, copy_of):
    import grain

    dataset = copy_of("array_record")
    expected, path = dataset.texts(), dataset.shard_paths()[0]
    flip(path, path.read_bytes().index(grain.sources.ArrayRecordDataSource(str(path))[2]) + 20)
    found = errors(cli, dataset)
    assert f"{path}, record 2: " in found and found.count("error:") == 1
    records = pipeline.open_dataset(dataset.folder)
    assert records[3]["text"].tolist() == expected[3]
    with pytest.raises(pipeline.DataError, match="record 2: "):
        records[2]


def test_a_shard_that_is_replaced_is_opened_again(copy_of):
    dataset = copy_of("array_record")
    pipeline.open_dataset(dataset.folder)[0]
    path = dataset.shard_paths()[0]
    size = path.stat().st_size
    path.unlink()
    path.write_bytes(bytes(size))
    with pytest.raises(pipeline.DataError, match="its index is damaged"):
        pipeline.open_dataset(dataset.folder)[0]


@pytest.mark.parametrize("kind", ["array_record", "raw", "megatron"])
def test_a_cut_a_missing_and_a_stray_shard(cli, copy_of, kind):
    dataset = copy_of(kind)
    cut, missing, _ = dataset.shard_paths()
    stray = shutil.move(missing, missing.with_stem("dataset_stray"))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    lines = errors(cli, dataset).splitlines()
    for path, problem in [(cut, "cut off"), (missing, "is missing"), (stray, "not in the manifest")]:
        assert any(str(path) in line and problem in line for line in lines)
    with pytest.raises(pipeline.DataError, match="bytes, and the manifest says"):
        pipeline.open_dataset(dataset.folder)[0]


@pytest.mark.parametrize(("kind", "at"), [("megatron", 0), ("raw", 8), ("array_record", 60_000)])
def test_damage_that_no_record_shows_is_found_by_the_hash(cli, copy_of, kind, at):
    dataset = copy_of(kind)
    flip(dataset.shard_paths()[0], at)
    assert "SHA-256 is not the manifest's" in errors(cli, dataset)


@pytest.mark.parametrize(
    ("at", "problem"), [(17, "is not an index of"), (34, "do not add up"), (-8, "one document for each sequence")]
)
def test_a_damaged_megatron_index(cli, copy_of, at, problem):
    dataset = copy_of("megatron")
    flip(dataset.shard_paths()[0].with_suffix(".idx"), at)
    assert problem in errors(cli, dataset)
    with pytest.raises(pipeline.DataError, match=problem):
        pipeline.open_dataset(dataset.folder)[0]


def test_a_damaged_raw_index(cli, copy_of):
    dataset = copy_of("raw")
    index = dataset.folder / dataset.manifest["splits"]["train"]["shards"][0]["index"]
    flip(index, 8)
    assert f"{index} is a well-formed index, but its SHA-256" in errors(cli, dataset)
    flip(index, 12)
    assert "do not add up" in errors(cli, dataset)
    index.write_bytes(index.read_bytes()[:-8])
    with pytest.raises(pipeline.DataError, match="is not an index of"):
        pipeline.open_dataset(dataset.folder)[0]
    index.unlink()
    assert f"{index} is missing" in errors(cli, dataset)


def test_a_missing_megatron_index(cli, copy_of):
    dataset = copy_of("megatron")
    dataset.shard_paths()[0].with_suffix(".idx").unlink()
    assert ".idx is missing" in errors(cli, dataset)


@pytest.mark.parametrize("kind", ["array_record", "raw", "megatron"])
def test_an_id_that_the_model_lacks_is_found(cli, made, kind):
    highest = max(map(max, made(kind).texts()))
    assert cli("verify", made(kind).folder, "--model_vocab_size", highest + 1).status == 0
    assert f"the first is id {highest} in " in cli("verify", made(kind).folder, "--model_vocab_size", highest).err


def test_a_later_releases_format_is_refused(cli, copy_of):
    dataset = copy_of("megatron")
    (dataset.folder / "dataset.manifest.json").write_text(json.dumps(dataset.manifest | {"output_format": "later"}))
    for name in ("verify", "show"):
        assert "Upgrade tfrecord-pipeline" in cli(name, dataset.folder).err
