"""`fasttext:MODEL`, with a model of two words whose scores can be worked out by hand."""

import math
import struct

import apache_beam as beam
import pandas as pd
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from pipeline import Config, SettingsError, WriteDataset
from pipeline.common.sizes import Sizes
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection import summary
from pipeline.inspection.report import render_report
from pipeline.runtime.local import pool
from pipeline.steps import fasttext
from tests import emulators
from tests.support import Made

pytest.importorskip("fasttext")

bucket = emulators.bucket
TEXTS = [" ".join(["fine"] * number + ["junk"] * (9 - number)).replace(" ", "\n", 2) for number in range(10)]
SCORES = [1 / (1 + math.exp(-2 * (2 * number - 9) / 10)) for number in range(10)]  # the line's end is a tenth word


def model_bytes(weight=1.0):
    """A classifier with vectors of one number, in fastText's file format."""
    settings = struct.pack("<2i12id", 793712314, 12, 1, 5, 5, 1, 5, 1, 3, 3, 0, 0, 0, 100, 1e-4)
    entries = [(b"</s>", 0), (b"fine", 0), (b"junk", 0), (b"__label__good", 1), (b"__label__bad", 1)]
    dictionary = struct.pack("<3i2q", 5, 3, 2, 5, -1)
    dictionary += b"".join(word + struct.pack("<xqb", 1, kind) for word, kind in entries)
    return settings + dictionary + struct.pack("<?2q3f?2q2f", False, 3, 1, 0, weight, -weight, False, 2, 1, 1, -1)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.bin").write_bytes(model_bytes())
    return tmp_path / "model.bin"


def test_scores_are_kept_judged_and_described(make, model):
    settings = {"filter": f"fasttext:{model},label=good,field=quality,min_score=0.5", "packing": "none"}
    made = make(TEXTS, keep_fields="quality", **settings)
    assert [record["quality"][0] for record in made.records()] == pytest.approx(SCORES[5:], abs=1e-4)
    (scores,) = made.manifest["scores"]
    assert (scores["step"], scores["field"], scores["documents"]) == ("fasttext", "quality", 10)
    assert scores["percentiles"]["80"] == math.floor(SCORES[8] * 1000) / 1000 == 0.802
    assert "<th>80</th><td>0.802</td>" in render_report(find_dataset(str(made.folder)), False, {})
    estimate = make(TEXTS, dry_run=True, **settings).manifest
    assert estimate["scores"] == [scores]
    assert "80%: 0.802" in "".join(summary.of_estimate(estimate))


def test_workers_get_the_model_and_its_content_is_in_the_fingerprint(make, model, tmp_path):
    settings = {"filter": f"fasttext:{model},label=__label__good,min_score=0.8"}
    made = make(TEXTS * 9, **settings)
    corpus = tmp_path / "corpus0.jsonl"
    cut = make(corpus, Sizes(min_range_bytes=1000, block_bytes=512), processes=2, **settings)
    assert (cut.shards(), cut.manifest["scores"]) == (made.shards(), made.manifest["scores"])
    model.write_bytes(model_bytes(-1.0))
    other = make(corpus, **settings)
    assert other.manifest["fingerprint"] != made.manifest["fingerprint"]
    assert other.shards() == make(TEXTS[:2] * 9).shards()


def test_the_workers_of_a_users_pipeline_do_not_need_the_original_file(make, model, tokenizers, tmp_path):
    settings = {"filter": f"fasttext:{model},label=good,min_score=0.5", "packing": "none"}
    config = Config(encoder_path=tokenizers["bpe"], output_dir=tmp_path / "out", **settings)
    with beam.Pipeline(FnApiRunner(), argv=[]) as graph:
        graph | beam.Create(list(enumerate(TEXTS))) | WriteDataset(config)
        model.unlink()
    assert Made(tmp_path / "out").shards() == make(TEXTS[5:], packing="none").shards()


def test_the_launcher_downloads_a_model_once_and_workers_check_their_copy(make, bucket):
    path, downloads = bucket.put("model.bin", model_bytes(1.5)), []
    settings = {"filter": f"fasttext:{path},label=good,min_score=0.5", "packing": "none"}

    def count(request):
        if request.method == "GET" and request.key == "model.bin" and "Range" in request.headers:
            downloads.append(request)

    with bucket.ruled_by(count):
        made = make(TEXTS, work_dir=f"{bucket.url}/work", **settings)
    assert (made.shards(), len(downloads)) == (make(TEXTS[5:], packing="none").shards(), 1)

    def replace_once_planned(method, request):
        if method in ("PUT", "POST") and ".work/" in request and not replaced:
            replaced.append(bucket.put("model.bin", model_bytes(-1.5)))
            fasttext._load.cache_clear()  # as on a worker

    replaced = []
    with bucket.interfering(replace_once_planned), pytest.raises(SettingsError, match="changed while"):
        make(TEXTS, work_dir=f"{bucket.url}/other", **settings)


@pytest.mark.parametrize("kind", ["csv", "parquet", "txt"])
def test_later_steps_and_settings_can_use_the_score(make, model, tmp_path, kind):
    (tmp_path / "in").mkdir()
    if kind == "txt":
        for number, text in enumerate(TEXTS):
            (tmp_path / "in" / f"{number}.txt").write_text(text)
    else:
        getattr(pd.DataFrame({"text": TEXTS}), f"to_{kind}")(tmp_path / "in" / f"a.{kind}")
    filters = [f"fasttext:{model},label=good,field=q", "where:q > 0.2"]
    settings = {"packing": "none", "keep_fields": "q", "split_key": "q", "validation_fraction": 0.5}
    made = make(tmp_path / "in", filter=filters, **settings)
    found = [record["q"][0] for split in ("train", "validation") for record in made.records(split)]
    assert sorted(found) == pytest.approx(SCORES[2:], abs=1e-4)
    with pytest.raises(SettingsError, match="after fasttext, which sets that field"):
        make(tmp_path / "in", filter=filters[::-1])


@pytest.mark.parametrize(
    ("options", "content", "message"),
    [
        ("", model_bytes(), "no label is named; its labels are .*good.*bad"),
        (",label=god", model_bytes(), "Did you mean good"),
        (",label=good,field=text", model_bytes(), "cannot put its score"),
        (",label=good", b"some text that is no model", "not a fastText model"),
        *((",label=good", model_bytes()[:size], "it is cut off") for size in (20, 100, -30, -1)),
    ],
    ids=range(8),
)
def test_mistakes(make, model, options, content, message):
    model.write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        make(TEXTS, filter=f"fasttext:{model}{options}")


def test_the_default_number_of_workers_allows_for_the_model(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 16)
    monkeypatch.setattr(pool, "memory", lambda: 16 * 10**9)
    assert (pool.worker_limit(), pool.worker_limit(3 * 10**9)) == (16, 3)
