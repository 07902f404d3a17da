"""After any crash, the same command ends in the bytes of an undisturbed run, and finished work is not done again."""

import os
import re
import signal

import pytest

from tests.runtime.real_runs import Run
from tests.support import Made, create, listing, random_documents, write_jsonl

SPLITS = 6
ON_WORKERS = {
    "tokenize": r"/tokenize/.*tokens",
    "shuffle": r"/shuffle_2/.*tokens",
    "pack": r"/pack/.*tokens",
    "write": r"/\.dataset\.staging/.*part",
}
PLACES = ON_WORKERS | {"between stages": r"after-pack", "commit": r"/out/dataset_00001"}


@pytest.fixture(scope="module")
def job(tmp_path_factory, tokenizers):
    folder = tmp_path_factory.mktemp("crashes")
    for number in range(SPLITS):
        write_jsonl(folder / "in" / f"{number}.jsonl", random_documents(30, number))
    flags = ["--input_dir", folder / "in", "--encoder_path", tokenizers["bpe"], "--chunk_size", 64, "--shuffle"]
    flags += ["--packing", "best_fit", "--num_shards", 3]
    assert create(*flags, "--output_dir", folder / "undisturbed").returncode == 0
    return flags, Made(folder / "undisturbed")


@pytest.fixture
def flags(job, tmp_path):
    return [*job[0], "--output_dir", tmp_path / "out", "--processes", 2]


@pytest.fixture
def check_rerun(job, flags, tmp_path):
    def check(*more, finished=None):
        out = tmp_path / "out"
        finished = len(list(out.glob(".dataset.work/tokenize/*.checkpoint"))) if finished is None else finished
        rerun = create(*flags, *more, "--log_level", "debug")
        assert rerun.returncode == 0, rerun.stderr
        assert len(re.findall(r"tokenize: task \w+ starts", rerun.stderr)) == SPLITS - finished
        assert Made(out).manifest == job[1].manifest
        assert Made(out).shards() == job[1].shards()
        assert sorted(os.listdir(out)) == sorted(os.listdir(job[1].folder))

    return check


@pytest.mark.parametrize(
    ("stage", "victim"), [*((one, "launcher") for one in PLACES), *((one, "self") for one in ON_WORKERS)]
)
def test_kill_9(flags, check_rerun, tmp_path, stage, victim):
    with Run(flags, tmp_path, f"kill_{victim}:{PLACES[stage]}") as run:
        assert run.finish() == {"launcher": -signal.SIGKILL, "self": 1}[victim]
    if victim == "self":
        assert re.fullmatch(
            r"Reading.*\n(.*%.*\n)*error: worker \d \(process \d+\) was killed by SIGKILL\n  Run the same.*\n",
            run.stderr,
        )
    assert not (tmp_path / "out/dataset.manifest.json").exists()
    assert stage == "commit" or not list(tmp_path.glob("out/*.tfrecords"))
    check_rerun(finished=None if stage == "tokenize" else SPLITS)


def test_kill_9_while_replacing_a_dataset(flags, check_rerun, tmp_path):
    assert create(*flags, "--num_shards", 5, "--seed", 1, "--processes", 1).returncode == 0
    with Run([*flags, "--overwrite"], tmp_path, "kill_launcher:/out/dataset.manifest.json") as run:
        run.finish()
    check_rerun("--overwrite", finished=SPLITS)


@pytest.mark.parametrize(
    ("send", "number", "processes"),
    [(os.killpg, signal.SIGINT, 2), (os.kill, signal.SIGTERM, 2), (os.killpg, signal.SIGINT, 1)],
)
def test_interrupts(flags, check_rerun, tmp_path, send, number, processes):
    with Run([*flags, "--processes", processes, "--quiet"], tmp_path, f"hang:{PLACES['write']}") as run:
        run.wait_for_fault()
        send(run.process.pid, number)
        assert run.finish() == 130
    assert run.stderr == "error: interrupted. Run the same command to go on from here.\n"
    check_rerun(finished=SPLITS)


def test_a_full_disk(flags, check_rerun, tmp_path):
    with Run([*flags, "--quiet"], tmp_path, f"full_disk:{PLACES['pack']}") as run:
        assert run.finish() == 1
    assert re.fullmatch(r"error: .*tokens: No space left on device\n  Free some space.*\n", run.stderr)
    check_rerun(finished=SPLITS)


def test_a_full_output_disk_keeps_the_old_dataset(flags, check_rerun, tmp_path):
    assert create(*flags, "--seed", 1, "--processes", 1).returncode == 0
    old = listing(tmp_path / "out")
    more = ["--overwrite", "--quiet", "--work_dir", tmp_path / "work"]
    with Run([*flags, *more], tmp_path, f"full_disk:{PLACES['write']}") as run:
        assert run.finish() == 1
    assert re.fullmatch(
        r"error: .*/out: No space left on device\n  Free some space there, or .*--output_dir.*\n", run.stderr
    )
    assert old.items() <= listing(tmp_path / "out").items()
    check_rerun(*more, finished=SPLITS)


def test_a_staged_shard_that_is_damaged_after_a_crash_is_written_again(flags, check_rerun, tmp_path):
    with Run(flags, tmp_path, f"kill_launcher:{PLACES['commit']}") as run:
        run.finish()
    for path in (tmp_path / "out").rglob("*.part"):
        path.write_bytes(bytes(path.stat().st_size))
    check_rerun(finished=SPLITS)


def test_a_second_run_is_refused_until_the_first_dies(flags, check_rerun, tmp_path):
    with Run(flags, tmp_path, f"hang:{PLACES['write']}") as first:
        first.wait_for_fault()
        second = create(*flags)
        assert second.returncode == 2
        assert f"another run (process {first.process.pid}) is writing this dataset" in second.stderr
    check_rerun(finished=SPLITS)
