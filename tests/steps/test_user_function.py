"""A user's function: what it may return, when its work is reused, and that workers agree."""

import itertools
import json
import re
import subprocess
import sys

import pandas as pd
import pytest

import pipeline
from tests.steps.test_runs import RECORDS, SMALL, TEXTS, skipped
from tests.support import write_jsonl


def test_a_returned_mapping_takes_the_records_place(make):
    def mask(record):
        return {"text": re.sub(r"5", "X", record["text"]), "id": -record["id"]}

    masked = [mask(record) for record in RECORDS]
    settings = {"packing": "none", "keep_fields": ["id"]}
    made = make(RECORDS, filter=[mask, lambda record: not record["text"].startswith("X")], **settings)
    assert made.shards() == make([record for record in masked if record["text"][0] != "X"], **settings).shards()
    assert [edits["documents"] for edits in made.manifest["edited"].values()] == [sum("5" in text for text in TEXTS)]


def test_a_function_can_make_a_document_of_a_record_that_holds_none(make, tmp_path):
    records = [{"head": text[:5], "tail": text[5:]} for text in TEXTS]
    pd.DataFrame(records).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    for corpus in (records, tmp_path / "a.csv", tmp_path / "a.parquet"):
        made = make(corpus, filter=[lambda record: {"text": record["head"] + record["tail"]}])
        assert made.shards() == make(TEXTS).shards()
    with pytest.raises(pipeline.DataError, match=r"(?s)line 1: .*raised KeyError: 'haed'"):
        make(records, filter=[lambda record: {"text": record["haed"]}])


def test_a_document_that_a_function_builds_cannot_bypass_an_earlier_filter(make):
    with pytest.raises(pipeline.DataError, match='no field "text"'):
        make([{"body": text} for text in TEXTS], filter=["pii", lambda record: {"text": record["body"]}])


def test_a_match_keeps_and_none_drops(make):
    made = make(RECORDS, filter=[lambda record: re.match(r"\d ", record["text"])])
    assert made.shards() == make(TEXTS[:10]).shards()


@pytest.mark.parametrize("value", ["masked", "", [False, "spam"], (False,), 1, 0.0])
def test_any_other_value_is_an_error(make, value):
    with pytest.raises(pipeline.DataError, match=f"line 1: .* returned a value of type {type(value).__name__}"):
        make(RECORDS, filter=[lambda record: value])


def test_a_change_that_is_not_returned_is_an_error(make):
    def change(record):
        record["meta"]["score"] = 9
        return True

    with pytest.raises(pipeline.DataError, match="changed the record, and did not return it"):
        make(RECORDS, filter=[change])


def test_a_function_that_keeps_state_is_refused(make):
    seen = set()
    with pytest.raises(pipeline.DataError, match="two different answers"):
        make(RECORDS, filter=[lambda record: record["id"] not in seen and not seen.add(record["id"])])


def test_state_does_not_pass_between_tasks(make, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", RECORDS)
    first_ids = {}

    def is_among_first(record):
        return first_ids.setdefault(record["id"], len(first_ids)) < 2

    one, two = (make(corpus, SMALL, filter=[is_among_first], processes=processes) for processes in (1, 2))
    assert one.shards() == two.shards()


RULES = {
    "a file read on import": "LIMIT = int(open('limit.txt').read())\ndef keep(record): return record['id'] < LIMIT",
    "a file read late": "import pathlib\n"
    "def keep(record): return record['id'] < 10 or record['id'] < int(pathlib.Path('limit.txt').read_text())",
    "a module": "def keep(record):\n    import own_limit\n    return record['id'] < own_limit.LIMIT",
}


@pytest.mark.parametrize("rules", RULES)
def test_the_work_of_a_function_that_reads_anything_is_not_reused(make, tmp_path, monkeypatch, rules):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reading_rules.py").write_text(RULES[rules])
    corpus = write_jsonl(tmp_path / "corpus.jsonl", RECORDS)
    settings = {"filter": "reading_rules:keep", "output_dir": tmp_path / "out", "keep_work_dir": True}
    for limit in (20, 100):
        (tmp_path / "limit.txt").write_text(str(limit))
        (tmp_path / "own_limit.py").write_text(f"LIMIT = {limit}")
        assert make(corpus, overwrite=True, **settings).manifest["documents"]["kept"] == min(limit, 60)
    with pytest.raises(pipeline.SettingsError, match=r"(?s)uses files or modules.*--overwrite"):
        make(corpus, **settings)


@pytest.mark.parametrize("start", ["import re, json", "import os\nVERSION = 3"])
def test_plain_code_or_a_declared_version_is_up_to_date(make, tmp_path, monkeypatch, start):
    monkeypatch.syspath_prepend(tmp_path)
    source = f"VERSION = None\n{start}\ndef keep(record): return record['id'] < 9\nkeep.version = VERSION"
    (tmp_path / "known_rules.py").write_text(source)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", RECORDS)
    first, second = (make(corpus, filter="known_rules:keep", output_dir=tmp_path / "out") for _ in range(2))
    assert first.manifest == second.manifest


def test_a_module_that_the_script_changed_gives_one_result_with_any_workers(make, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "bounds.py").write_text("LIMIT = 10\ndef is_below(number): return number < LIMIT")
    import bounds

    bounds.LIMIT = 30
    is_below = bounds.is_below
    functions = [lambda record: record["id"] < bounds.LIMIT, lambda record: is_below(record["id"])]
    for function, processes in itertools.product(functions, (1, 2)):
        assert make(RECORDS, filter=[function], processes=processes).manifest["documents"]["kept"] == 30

    def imports_late(record):
        import bounds

        return record["id"] < bounds.LIMIT

    one, two = (make(RECORDS, filter=[imports_late], processes=processes) for processes in (1, 2))
    assert one.shards() == two.shards()


def test_a_changed_module_redoes_the_work_and_its_error_names_the_record(make, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", RECORDS)
    settings = {"filter": "own_rules:keep", "output_dir": tmp_path / "out", "overwrite": True, "keep_work_dir": True}
    for limit in (20, 30):
        (tmp_path / "own_rules.py").write_text(f"LIMIT = {limit}\ndef keep(record):\n    return record['id'] < LIMIT\n")
        assert skipped(make(corpus, **settings)) == {"own_rules:keep": 60 - limit}
    (tmp_path / "own_rules.py").write_text("def keep(record):\n    return 1 / (record['id'] - 58) < 0\n")
    message = r"corpus.jsonl, line 59: --filter own_rules:keep raised ZeroDivisionError.*own_rules.py, line 2"
    with pytest.raises(pipeline.DataError, match=message):
        make(corpus, SMALL, processes=2, **settings)


SCRIPT = """
import json, re, sys
import pipeline
BANNED = {"1", "2", "x", "y", sys.argv[2]}
class Rule:
    pattern = re.compile(r"\\d+")
    def __call__(self, record):
        return self.pattern.match(record["text"])[0] not in BANNED
config = pipeline.Config(input_dir="c.jsonl", encoder_path=sys.argv[1], chunk_size=16, processes=2, overwrite=True,
                         filter=[Rule(), lambda record: record["id"] < 50, lambda record: record["id"] < 40])
manifest = pipeline.run(config)
print(json.dumps([manifest["fingerprint"], manifest["inputs"][0]["skipped"]]))
"""


def test_a_script_without_a_main_guard_passes_functions_to_workers(tmp_path, tokenizers):
    write_jsonl(tmp_path / "c.jsonl", RECORDS)
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(banned):
        line = [sys.executable, "script.py", str(tokenizers["bpe"]), banned]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    first = run("3")
    assert first[1] == {"__main__:Rule": 3, "__main__:<lambda>": 10, "__main__:<lambda>#2": 10}
    assert run("3") == first
    assert run("z")[1]["__main__:Rule"] == 2
