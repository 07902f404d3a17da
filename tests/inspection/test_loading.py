import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import pipeline
from tests.emulators import bucket, s3  # noqa: F401

SEEKABLE = ["indexed", "array_record", "raw", "megatron"]


def plain(records):
    return [{name: np.asarray(values).tolist() for name, values in record.items()} for record in records]


def test_tf_dataset(each_kind):
    records, expected = pipeline.tf_dataset(each_kind.folder), each_kind.records()
    assert plain(records) == expected and records.cardinality() == len(expected)
    shapes = {name: spec.shape.as_list() for name, spec in records.element_spec.items()}
    assert shapes == {name: [feature["length"]] for name, feature in each_kind.manifest["features"].items()}


@pytest.mark.parametrize(("kind", "hosts"), [("lm", 4), ("sft", 7), ("array_record", 4), ("raw", 4), ("megatron", 4)])
def test_hosts_share_the_records_evenly(made, kind, hosts):
    parts = [plain(pipeline.tf_dataset(made(kind).folder, num_hosts=hosts, host_index=n)) for n in range(hosts)]
    assert [record for part in parts for record in part] == made(kind).records()
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    with pytest.raises(pipeline.SettingsError, match="host_index"):
        pipeline.tf_dataset(made(kind).folder, num_hosts=hosts, host_index=hosts)
    with pytest.raises(pipeline.SettingsError, match="host_index"):
        pipeline.tf_dataset(made(kind).folder, num_hosts=2)


def test_open_dataset(each_kind):
    if each_kind.manifest["compression"] == "gzip":
        with pytest.raises(pipeline.SettingsError, match="gzip"):
            pipeline.open_dataset(each_kind.folder)
        return
    records, expected = pickle.loads(pickle.dumps(pipeline.open_dataset(each_kind.folder))), each_kind.records()
    assert plain([records[-1], records[np.int64(1)]]) == [expected[-1], expected[1]]
    assert plain(records) == expected and plain(records[::-2]) == expected[::-2]


def test_an_index_spares_the_scan_and_damage_is_named(copy_of):
    dataset = copy_of("indexed")
    expected, path = dataset.records(), dataset.shard_paths()[0]
    path.write_bytes(b"\xff" + path.read_bytes()[1:])
    records = pipeline.open_dataset(dataset.folder)
    assert plain(records[1:]) == expected[1:]
    with pytest.raises(pipeline.DataError, match="record 0, byte 0"):
        records[0]


def test_no_file_stays_open(made):
    records = pipeline.open_dataset(made("lm").folder)
    before = len(os.listdir("/dev/fd"))
    assert list(records) and len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize("kind", SEEKABLE)
def test_forked_workers_read_without_tensorflow(made, kind):
    script = """
import json, multiprocessing, sys, pipeline
records = pipeline.open_dataset(sys.argv[1])
def read(number): return records[number]["text"].tolist()
read(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(json.dumps(pool.map(read, range(len(records)), 1)))
assert "tensorflow" not in sys.modules
"""
    out = subprocess.check_output([sys.executable, "-c", script, made(kind).folder], timeout=60)
    assert json.loads(out) == made(kind).texts()


@pytest.mark.parametrize("kind", SEEKABLE)
def test_grain_shuffles_it(made, kind):
    import grain

    source = grain.MapDataset.source(pipeline.open_dataset(made(kind).folder))
    texts = [record["text"].tolist() for record in source.shuffle(seed=1).to_iter_dataset()]
    assert texts != made(kind).texts() and sorted(texts) == sorted(made(kind).texts())


@pytest.mark.parametrize("kind", SEEKABLE)
def test_everything_works_on_an_object_store(cli, made, bucket, kind):  # noqa: F811
    url, expected = bucket.put_folder("data", made(kind).folder), made(kind).records()
    assert cli("verify", url).status == 0
    assert json.loads(cli("show", url, "--record", 3, "--json").out)["features"] == expected[3]
    assert cli("report", url).status == 0 and b"train record 0" in bucket.get("data/dataset.report.html")
    assert plain(pipeline.tf_dataset(url, num_hosts=2, host_index=1)) == expected[len(expected) // 2 :]
    assert plain(pipeline.open_dataset(url)[-2:]) == expected[-2:]


def test_a_storage_flag_wins_over_the_environment(cli, made, s3, monkeypatch):  # noqa: F811
    url = s3.put_folder("data", made("sft").folder)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.endpoint}/no-such-bucket")
    assert "Reply" in cli("show", "--s3_endpoint_url", s3.endpoint, url).out
