"""Whatever file of an interrupted run is damaged, the rerun makes the dataset of an unbroken run."""

import os
import random
import re
import shutil
from typing import Any

import pytest

import pipeline
from pipeline.runtime.checkpoints import intact_task, is_state_intact, load_checkpoint
from tests.saved_job import SavedJob
from tests.support import listing, random_documents, write_jsonl


def damaged(data, rng):
    """Some ways in which a file goes bad. A changed digit leaves JSON valid."""
    place = rng.randrange(len(data))
    yield data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :]
    if digits := [found.start() for found in re.finditer(rb"[1-8]", data)]:
        digit = rng.choice(digits)
        yield data[:digit] + b"9" + data[digit + 1 :]
    yield from (data[:place], b"", data + b"}", b"{}", b"[" * 100_000)


@pytest.fixture
def config(tmp_path, tokenizers):
    for number in range(2):
        write_jsonl(tmp_path / f"in{number}.jsonl", [*random_documents(12, number), "twice", {"no": "text"}])
    return pipeline.Config(
        input_dir=[tmp_path / "in0.jsonl", tmp_path / "in1.jsonl"],
        encoder_path=tokenizers["bpe"],
        output_dir=tmp_path / "out",
        chunk_size=16,
        dedupe=True,
        shuffle=True,
        provenance=True,
        on_bad_record="skip",
        max_bad_records=2,
        num_shards=2,
        processes=1,
        log_level="error",
    )


def test_no_damaged_or_misplaced_checkpoint_is_used(config, tmp_path):
    job = SavedJob(config)
    result_types = {stage.name: stage.result_type for stage in job.stages}
    job.run_until("select")
    work = job.handle.work

    def is_usable(path):
        name = os.path.relpath(path, work.root)
        if path.suffix == ".state":
            return is_state_intact(work, name)
        return intact_task(work, name, result_types[path.parent.name]) is not None

    paths = sorted([*tmp_path.rglob("*.checkpoint"), *tmp_path.rglob("after-*.state")])
    originals = {path: path.read_bytes() for path in paths}
    rng = random.Random(0)
    usable = 0
    for path, original in originals.items():
        was_usable = is_usable(path)
        usable += was_usable
        others = [content for other, content in originals.items() if other != path]
        for content in [*others, *(content for _ in range(10) for content in damaged(original, rng))]:
            path.write_bytes(content)
            has_unread_tail = path.suffix == ".state" and content.startswith(original)
            assert is_usable(path) == (has_unread_tail and was_usable)
        with pytest.raises(pipeline.PipelineError, match="damaged"):
            load_checkpoint(work, os.path.relpath(path, work.root), Any)
        path.write_bytes(original)
    assert usable >= 3


@pytest.mark.parametrize("stopped_before", ["select", "document_table", "commit"])
def test_each_kind_of_work_file_only_costs_its_work(config, tmp_path, stopped_before):
    out = tmp_path / "out"
    pipeline.run(config)
    expected = listing(out)
    shutil.rmtree(out)
    SavedJob(config).run_until(stopped_before)
    shutil.copytree(out, tmp_path / "stopped")
    rng = random.Random(stopped_before)
    newest_first = sorted(listing(out), key=lambda name: -(out / name).stat().st_mtime_ns)
    kinds = {os.path.splitext(name)[1]: name for name in reversed(newest_first)}
    for name in kinds.values():
        shutil.rmtree(out)
        shutil.copytree(tmp_path / "stopped", out)
        (out / name).write_bytes(rng.choice(list(damaged((out / name).read_bytes(), rng))[:3]))
        pipeline.run(config)
        assert listing(out) == expected, name
