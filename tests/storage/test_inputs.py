"""Reading inputs: each is pinned to the version that was listed, and is downloaded once."""

import gzip
import io
import os
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import Config, DataError, storage
from pipeline.common.sizes import Sizes
from pipeline.config.sources import sources_of
from pipeline.readers.discovery import PathSet, discover
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplitReader, cut_input
from pipeline.readers.records import ReadContext
from tests import emulators
from tests.support import jsonl, random_documents

bucket, gcs, s3 = emulators.bucket, emulators.gcs, emulators.s3


def noise(megabytes, seed=0, each=2000):
    rng = random.Random(seed)
    return [rng.randbytes(each // 2).hex() for _ in range(megabytes * 1_000_000 // each)]


def parquet(texts, rows_per_group=200):
    file = io.BytesIO()
    table = pa.table({"number": range(len(texts)), "text": texts})
    pq.write_table(table, file, row_group_size=rows_per_group, compression="none", write_statistics=False)
    return file.getvalue()


def zipped(texts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for start in range(0, len(texts), 100):
            archive.writestr(f"{start}.jsonl", jsonl(texts[start : start + 100]))
    return file.getvalue()


WRITERS = {
    "a.jsonl": jsonl,
    "a.parquet": parquet,
    "a.jsonl.gz": lambda texts: gzip.compress(jsonl(texts), 0),
    "a.zip": zipped,
}


def planned(path):
    """Plans now, and returns an iterator that reads the texts later."""
    config = Config(input_dir=str(path), output_dir="unused")
    settings = sources_of(config)[0].settings
    splits = list(cut_input(discover(settings, PathSet(), set()).files, settings, Sizes()))
    context = ReadContext(settings, Fields(config, settings), config.max_record_bytes)
    return (row["text"] for split in splits for records in InputSplitReader(split, context) for row in records.values)


@pytest.fixture(params=["local", "gs", "s3"])
def put(request, tmp_path):
    def write_in_place(name, content):
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (next(times),) * 2)
        return tmp_path / name

    times = iter(range(1, 100))
    return (
        write_in_place
        if request.param == "local"
        else request.getfixturevalue({"gs": "gcs", "s3": "s3"}[request.param]).put
    )


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("read_before", [0, 1], ids=["before it is opened", "while it is read"])
def test_a_changed_input_is_named_and_gives_nothing_of_its_new_content(put, name, read_before):
    old = noise(5)
    texts = planned(put(name, WRITERS[name](old)))
    seen = [next(texts) for _ in range(read_before)]
    put(name, WRITERS[name](noise(5, seed=1)))
    with pytest.raises(DataError, match=f"/{name} changed during the run"):
        seen.extend(texts)
    assert seen == old[: len(seen)]


def test_the_same_content_uploaded_again_is_no_change(bucket):
    documents = noise(5)
    texts = planned(bucket.put("a.jsonl", jsonl(documents)))
    first = next(texts)
    bucket.put("a.jsonl", jsonl(documents))
    assert [first, *texts] == documents


@pytest.mark.parametrize("on_bad_record", ["fail", "skip"])
def test_a_run_neither_blames_nor_skips_the_records_of_a_changed_input(bucket, make, on_bad_record):
    content = jsonl(random_documents(100))
    path, replaced = bucket.put("a.jsonl", content), []

    def replace_once_planned(method, request):
        if method in ("PUT", "POST") and ".work/" in request and not replaced:
            replaced.append(bucket.put("a.jsonl", content[7:] + b"{broken"))

    with bucket.interfering(replace_once_planned), pytest.raises(DataError, match=f"^{path} changed during the run"):
        make(input_dir=path, output_dir=f"{bucket.url}/out", on_bad_record=on_bad_record)
    assert replaced and not bucket.list("out/dataset")


@pytest.mark.parametrize(
    ("name", "write"),
    [*WRITERS.items(), ("small-groups.parquet", lambda texts: parquet(texts, 4))],
    ids=[*WRITERS, "small row groups"],
)
def test_an_object_is_downloaded_about_once(s3, name, write):
    documents = noise(13)
    content = write(documents)
    path, before = s3.put(name, content), s3.downloaded
    requests = []
    with s3.interfering(lambda *request: requests.append(request)):
        assert list(planned(path)) == documents
    assert len(requests) < 50
    assert 0.9 < (s3.downloaded - before) / len(content) < 1.2


def test_a_long_read_takes_few_requests_and_a_small_object_one(gcs):
    for megabytes, most in [(13, 7), (3, 1)]:
        path, requests = gcs.put("a", bytes(megabytes << 20)), []
        with gcs.interfering(lambda _, request, to=requests: to.append(request)), storage.open_read(path) as stream:
            assert sum(map(len, iter(lambda: stream.read(100_000), b""))) == megabytes << 20
        assert 1 <= sum(request.startswith("/download/") for request in requests) <= most


def test_a_stream_of_an_object_behaves_as_one_of_a_file(gcs):
    rng = random.Random(0)
    content = rng.randbytes(5 << 20)
    file = io.BytesIO(content)
    with storage.open_read(gcs.put("a", content)) as stream:
        for _ in range(30):
            position, size = rng.randrange(len(content) + 100), rng.choice([0, 1, 20_000, 700_000, -1])
            assert stream.seek(position) == file.seek(position)
            for _ in range(2):
                assert stream.readline() == file.readline()
                assert stream.read(size) == file.read(size)
                assert stream.tell() == file.tell()


def test_a_glob_lists_only_what_starts_as_it_does(bucket):
    bucket.put("part-1.jsonl", jsonl(["wanted"]))
    bucket.put("other/part-2.jsonl", jsonl(["not wanted"]))
    requests = []
    with bucket.interfering(lambda _, request: requests.append(request)):
        assert list(planned(f"{bucket.url}/part-*.jsonl")) == ["wanted"]
    listings = [request for request in requests if "prefix=" in request]
    assert listings and all("prefix=part-" in request for request in listings)


def test_planning_stops_sampling_files_that_it_must_download_whole(gcs, make, monkeypatch):
    content = gzip.compress(parquet(noise(5)), 0)
    for number in range(3):
        gcs.put(f"in/{number}.parquet.gz", content)
    monkeypatch.setattr("pipeline.planning.sampling._MAX_FILE_BYTES", len(content) // 2)
    before = gcs.downloaded
    make(f"{gcs.url}/in", dry_run=True)
    assert gcs.downloaded - before == len(content)
