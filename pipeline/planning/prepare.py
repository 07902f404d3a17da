"""From a plan to a job that is ready to run: claim the folders, check them, save the job, find where to resume.

`WriteDataset` does this in two halves, because its documents exist only once the pipeline runs. The launcher does all
that needs the user's machine and calls `save_pending_job`. A worker then calls `prepare_pending_job`.
"""

import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import DatasetWarning
from pipeline.common.hashing import from_json, json_bytes
from pipeline.datasets.manifest import Dataset, existing_dataset
from pipeline.planning.destination import Destination
from pipeline.planning.existing import check_free, forget_kept_tokens, planned_dataset, up_to_date_dataset
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.planning.plan import Plan, replan, with_streams_copied
from pipeline.readers.discovery import CorpusFile
from pipeline.runtime.execution import where_to_resume
from pipeline.runtime.job import Job, JobHandle
from pipeline.runtime.stage import AnyStage
from pipeline.runtime.work_folder import Staging
from pipeline.stages import ExpectedSize, stages_of
from pipeline.stages.commit.transaction import Transaction
from pipeline.stages.tokenize.stage import TokenizeTask
from pipeline.steps.files import copy_file
from pipeline.tokenization.load import load_tokenizer
from pipeline.tokenization.prepare import PreparedTokenizer

# With this size each sort scatters twice, which costs a small corpus little and keeps a terabyte's fan-out under 200.
_ASSUMED_SIZE = ExpectedSize(
    documents=2e8, token_files=1000, repeated_bytes=5e10, segments=2e8, shard_bytes=5e10, text_bytes=1e11
)


@dataclass(frozen=True)
class PreparedJob:
    """A job that is saved for its workers, or one that has nothing to do because its dataset exists."""

    plan: Plan
    handle: JobHandle
    finished: int  # how many of the plan's stages earlier runs have done
    checkpoint: str = ""  # the state after those stages
    existing: Dataset | None = None  # the dataset, if there is nothing to do
    was_just_committed: bool = False  # whether `existing` is an interrupted run's, whose commit this run finished

    @property
    def finished_stages(self) -> list[AnyStage]:
        return self.plan.stages[: self.finished]

    @property
    def remaining_stages(self) -> list[AnyStage]:
        return self.plan.stages[self.finished :]


@dataclass(frozen=True)
class _PendingPlan:
    """A plan whose first input has no files yet, in a form that JSON can hold."""

    job: Job
    other_files: list[list[CorpusFile]]  # by input, from the second
    corpus_warnings: list[DatasetWarning]
    step_data: dict[str, bytes]
    tokens: dict[int, str]
    tokenizer_model: bytes
    tokenizer_files: dict[str, bytes]
    tokenizer_warnings: list[DatasetWarning]


@contextmanager
def prepare_job(plan: Plan, storage_flags: tuple[str, ...], documents: Iterable[Any] = ()) -> Iterator[PreparedJob]:
    """Makes a planned job ready to run, and holds the dataset's lock until the block ends.

    1. If the dataset is up to date, stop. That takes no lock, which a read-only disk would refuse.
    2. Take the lock, and finish the commit of an interrupted run.
    3. Copy any streams into the work folder, and plan again with them.
    4. Stop if the dataset turns out to be up to date. Otherwise save the job, and find where to resume it.

    Args:
        storage_flags: How the workers reach object stores.
        documents: Those of `run(documents=...)`.
    """
    work = plan.job.work
    run_id = _new_run_id()
    is_tidy = not Transaction(work, plan.job.config.name).is_left_to_clear()
    existing = up_to_date_dataset(plan) if is_tidy else None
    if existing:
        plan.destination.clear_dead_locks()
        yield _finished_job(plan, _handle(plan, run_id, storage_flags), existing)
        return
    with _claimed(plan, run_id) as was_just_committed:
        if plan.corpus.has_unread_streams:
            check_free(plan)  # before the streams are used up
            plan = with_streams_copied(plan, work.streams, documents)
        prepared = _save_unless_finished(plan, _handle(plan, run_id, storage_flags), was_just_committed)
        if prepared.existing:
            work.clear_streams()  # kept tokens, and the work of an interrupted --overwrite, stay
        yield prepared


def save_pending_job(plan: Plan) -> str:
    """Saves a plan whose first input is a PCollection, and returns the path for `prepare_pending_job`."""
    job = plan.job
    with _claimed(plan, _new_run_id()):
        # Only the documents can tell whether a dataset that is there is up to date.
        if not existing_dataset(job.output, job.config.name):
            check_free(plan)
        first, *others = plan.corpus.inputs
        corpus = replace(plan.corpus, inputs=[FoundInput(first.source), *others])
        return _save_pending_plan(with_streams_copied(replace(plan, corpus=corpus), job.work.streams))


def prepare_pending_job(
    path: str, files: list[CorpusFile], stages: list[AnyStage], storage_flags: tuple[str, ...]
) -> PreparedJob:
    """Completes the plan that was saved at `path`, and makes its job ready to run.

    Args:
        files: The JSON Lines files that hold the first input.
        stages: Those of the Beam graph, from `stages_for_any_size`.
    """
    pending: _PendingPlan = from_json(storage.read_bytes(path), _PendingPlan)
    job = pending.job
    config = job.config
    info = job.tokenizer_info
    tokenizer = load_tokenizer(pending.tokenizer_model, info, config.on_special_token == "parse")
    prepared = PreparedTokenizer(
        info, tokenizer, pending.tokens, pending.tokenizer_model, pending.tokenizer_files, pending.tokenizer_warnings
    )
    destination = Destination(config, job.output, posixpath.dirname(job.work.root))
    plan = replan(_corpus(pending, files), prepared, destination, job.sizes, stages)
    return _save_unless_finished(plan, _handle(plan, _new_run_id(), storage_flags))


def stages_for_any_size(plan: Plan) -> list[AnyStage]:
    """The stages for a graph that must be built before the corpus's size is known."""
    return stages_of(plan.objective, plan.job.sources, _ASSUMED_SIZE)


def save_job(plan: Plan) -> None:
    """Writes the job to the work folder, with the input splits and the tokenizer that its tasks need."""
    job = plan.job
    # First, since it also tells other jobs that this work folder is in use.
    storage.write_bytes(job.work.job_path(job.run_key), json_bytes(job))
    with storage.create(job.input_splits_path) as file:
        for number, found in enumerate(plan.corpus.inputs):
            file.writelines(json_bytes(TokenizeTask(number, input_split)) + b"\n" for input_split in found.input_splits)
    for version, data in plan.corpus.step_data.items():
        if version not in plan.corpus.models:
            storage.write_bytes(f"{job.step_data_folder}/{version}", data)
    _save_models(plan)
    for name, content in plan.tokenizer.saved_files.items():
        storage.write_bytes(job.tokenizer_file_path(name), content)
    storage.write_bytes(job.tokenizer_model_path, plan.tokenizer.model)


def _save_models(plan: Plan) -> dict[str, bytes]:
    """Copies the steps' models to the work folder, and gives the steps' data that names the copies."""
    copies = {}
    for version in plan.corpus.models:
        target = f"{plan.job.step_data_folder}/{version}"
        copy_file(os.fsdecode(plan.corpus.step_data[version]), version, target)
        copies[version] = os.fsencode(target)
    return copies


@contextmanager
def _claimed(plan: Plan, run_id: str) -> Iterator[bool]:
    """Holds the dataset's lock. Finishes an interrupted commit first, and yields whether there was one."""
    with plan.destination.claimed(run_id):
        was_just_committed = Transaction(plan.job.work, plan.job.config.name).finish_interrupted()
        if was_just_committed:
            events.info("Finished the commit of an interrupted run.")
        yield was_just_committed


def _save_unless_finished(plan: Plan, handle: JobHandle, was_just_committed: bool = False) -> PreparedJob:
    job = plan.job
    # A commit that has just been finished satisfies --overwrite too.
    existing = planned_dataset(plan) if was_just_committed else up_to_date_dataset(plan)
    if existing:
        return _finished_job(plan, handle, existing, was_just_committed)
    check_free(plan)
    forget_kept_tokens(plan)
    Staging(job.output, job.config.name).clear_other_jobs(job.run_key)
    save_job(plan)
    finished, checkpoint = where_to_resume(job, plan.stages)
    return PreparedJob(plan, handle, finished, checkpoint)


def _finished_job(plan: Plan, handle: JobHandle, existing: Dataset, was_just_committed: bool = False) -> PreparedJob:
    return PreparedJob(plan, handle, len(plan.stages), existing=existing, was_just_committed=was_just_committed)


def _handle(plan: Plan, run_id: str, storage_flags: tuple[str, ...]) -> JobHandle:
    job = plan.job
    return JobHandle(job.work, job.config.name, job.fingerprint, job.run_key, run_id, storage_flags)


def _new_run_id() -> str:
    return os.urandom(8).hex()


def _save_pending_plan(plan: Plan) -> str:
    corpus = plan.corpus
    pending = _PendingPlan(
        job=plan.job,
        other_files=[list(found.files) for found in corpus.inputs[1:]],
        corpus_warnings=corpus.warnings,
        step_data=corpus.step_data | _save_models(plan),
        tokens=plan.tokenizer.tokens,
        tokenizer_model=plan.tokenizer.model,
        tokenizer_files=plan.tokenizer.saved_files,
        tokenizer_warnings=plan.tokenizer.warnings,
    )
    # Named like a job, so that other jobs see that the work folder is in use.
    path = plan.job.work.job_path(f"{plan.job.run_key}-pending")
    storage.write_bytes(path, json_bytes(pending))
    return path


def _corpus(pending: _PendingPlan, files: list[CorpusFile]) -> Corpus:
    job = pending.job
    first, *others = job.sources
    as_json_lines = replace(first.settings, input_format="jsonl", input_encoding="utf-8", records_field=None)
    sources = [replace(first, settings=as_json_lines), *others]
    files_by_input = [files, *pending.other_files]
    return Corpus(
        inputs=[FoundInput.of(source, own, job.sizes) for source, own in zip(sources, files_by_input, strict=True)],
        unread_files=job.unread_files,
        warnings=pending.corpus_warnings,
        step_data=pending.step_data,
        evaluation_files={file.path: file for file in job.evaluation_files},
        exclusions=job.exclusions,
    )
