"""--tokenizer_engine gigatoken in whole jobs."""

import importlib.metadata
import os
import re
import runpy
import zipfile
from pathlib import Path

import gigatoken
import pytest

from pipeline import DataError
from pipeline.common.sizes import Sizes
from pipeline.runtime.beam.submit import build_wheel
from pipeline.tokenization import load
from tests.support import Made, create, random_documents, write_jsonl

FAULT = Path(__file__).parent / "faulty_gigatoken"
SMALL = Sizes(block_bytes=2000, batch_characters=5000, long_document_characters=10_000, piece_characters=4000)


def chat(text):
    return {"messages": [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": text}]}


SFT = {"objective": "sft", "chunk_size": 512}
JOBS = {
    "lm": (str, {}),
    "chat": (chat, SFT),
    "completions": (lambda text: {"prompt": "Well? ", "completion": text}, SFT),
    "seq2seq": (lambda text: {"inputs": "Well?", "targets": text}, {"objective": "seq2seq", "chunk_size": 512}),
}


@pytest.fixture
def faulty(monkeypatch):
    monkeypatch.setattr(gigatoken.Tokenizer, "encode", gigatoken.Tokenizer.encode)  # so that it is put back
    runpy.run_path(str(FAULT / "sitecustomize.py"))


@pytest.mark.parametrize("job", JOBS)
def test_the_shards_are_those_of_the_default_engine(make, job):
    record, settings = JOBS[job]
    texts = [*random_documents(100), "A CT <|end|> in EFFECT", " ".join(random_documents(200))]
    settings = settings | {"sizes": SMALL, "add_tokens": ["CT"]}
    default, ours = (
        make(list(map(record, texts)), tokenizer_engine=one, **settings) for one in ("default", "gigatoken")
    )
    assert ours.shards() == default.shards()
    assert [made.manifest["tokenizer"]["engine"] for made in (default, ours)] == ["tokenizers", "gigatoken"]
    assert ours.manifest["versions"]["gigatoken"] == importlib.metadata.version("gigatoken")
    assert "gigatoken" not in default.manifest["versions"]


@pytest.mark.parametrize("engines", [("default", "gigatoken"), ("gigatoken", "default")])
def test_a_dataset_is_up_to_date_for_the_other_engine(make, tmp_path, engines):
    corpus = write_jsonl(tmp_path / "a.jsonl", random_documents(20))
    first, second = (make(corpus, output_dir=tmp_path / "same", tokenizer_engine=engine) for engine in engines)
    assert second.manifest == first.manifest


def test_every_document_of_the_planning_sample_is_compared(make, faulty):
    with pytest.raises(DataError, match=r"corpus0.jsonl, line 2: gigatoken gives the ids"):
        make(["Good.", "FAULTY", "Good too."], tokenizer_engine="gigatoken", dry_run=True)


@pytest.mark.parametrize("job", JOBS)
def test_a_late_difference_stops_the_run_at_its_document(make, faulty, job):
    record, settings = JOBS[job]
    texts = random_documents(300) + [f"FAULTY {line} {line}" for line in range(301, 1200)]
    with pytest.raises(DataError) as caught:
        make(list(map(record, texts)), sizes=SMALL, tokenizer_engine="gigatoken", **settings)
    line = int(re.search(r"corpus0.jsonl, line (\d+): gigatoken gives", str(caught.value))[1])
    assert line > 300

    # With that document as the only faulty one, the place must be the same.
    texts = random_documents(line - 1) + texts[line - 1 : line] + random_documents(20)
    with pytest.raises(DataError, match=f"corpus1.jsonl, line {line}: gigatoken gives"):
        make(list(map(record, texts)), sizes=SMALL, tokenizer_engine="gigatoken", **settings)


def test_a_difference_in_a_long_document_has_its_place(make, faulty):
    long = " FAULTY ".join(random_documents(3000))
    with pytest.raises(DataError, match=r"corpus0.jsonl, line 301: gigatoken gives"):
        make([*random_documents(300), long, "Last."], sizes=SMALL, tokenizer_engine="gigatoken")


def test_lines_are_counted_from_the_start_of_a_file_that_is_split(make, faulty):
    texts = random_documents(2000) + [f"FAULTY {line}" for line in range(2001, 2900)]
    with pytest.raises(DataError) as caught:
        make(texts, sizes=Sizes(min_range_bytes=50_000), tokenizer_engine="gigatoken")
    assert re.search(r'line (\d+): .*"FAUL', str(caught.value))
    assert int(re.search(r"line (\d+)", str(caught.value))[1]) > 2000


def test_workers_report_the_same_place_and_the_advice_works(make, tmp_path, tokenizers):
    good = write_jsonl(tmp_path / "corpus/a.jsonl", random_documents(3000))
    write_jsonl(tmp_path / "corpus/b.jsonl", random_documents(3000) + [f"FAULTY {n}" for n in range(900)])
    flags = ["--input", good.parent, "--encoder_path", tokenizers["bpe"], "--chunk_size", 16]
    flags += ["--output_dir", tmp_path / "out"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(FAULT), os.environ.get("PYTHONPATH", "")])}
    places = []
    for processes in (1, 2):
        failed = create(*flags, "--tokenizer_engine", "gigatoken", "--processes", processes, env=environment)
        assert failed.returncode == 1
        assert "Traceback" not in failed.stderr
        places += re.findall(r"b.jsonl, line 3\d\d\d: gigatoken.*\n  Leave --tokenizer_engine out", failed.stderr)
    assert len(places) == 2
    assert places[0] == places[1]
    assert create(*flags, env=environment).returncode == 0
    assert Made(tmp_path / "out").shards() == make(good.parent).shards()


def test_tokens_that_gigatoken_made_are_not_reused_without_it(make, tmp_path, faulty):
    corpus = write_jsonl(tmp_path / "a.jsonl", [*random_documents(300), "FAULTY and not sampled", *random_documents(9)])
    kept = {"output_dir": tmp_path / "kept", "keep_work_dir": True, "overwrite": True}
    wrong = make(corpus, tokenizer_engine="gigatoken", chunk_size=8, **kept).manifest["tokens"]
    assert wrong != make(corpus, chunk_size=8).manifest["tokens"]
    assert make(corpus, **kept).shards() == make(corpus).shards()


def test_the_workers_wheel_pins_gigatoken(tmp_path):
    with zipfile.ZipFile(build_wheel(str(tmp_path))) as wheel:
        metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))).decode()
    assert f"Requires-Dist: gigatoken=={importlib.metadata.version('gigatoken')}\n" in metadata
    assert "Requires-Dist: psutil" in metadata


def test_a_large_run_on_the_old_library_is_told_once(make, monkeypatch, capfd):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.23.3" if name == "tokenizers" else version(name))
    monkeypatch.setattr(load, "LARGE_RUN_TOKENS", 1000)
    made = make(random_documents(100))
    assert capfd.readouterr().err.count("This run uses tokenizers 0.23.3") == 1
    assert "0.23.3" not in made.warnings
