"""The commit stage: checks the accounting, stages the dataset's small files, and moves everything into place."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pipeline import storage
from pipeline.common.compressed_list import batched
from pipeline.common.errors import SettingsError, plural, printable
from pipeline.datasets.manifest import Split, existing_dataset
from pipeline.datasets.paths import SUFFIX, rejected_name, tokenizer_folder
from pipeline.datasets.trainers import shard_globs, sidecars
from pipeline.runtime.job import JobHandle, TaskContext
from pipeline.runtime.stage import Stage, StageWithoutTasks
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.work_files import WorkFile, create_work_file
from pipeline.runtime.work_folder import Staging
from pipeline.stages.commit.manifest import build_manifest
from pipeline.stages.commit.transaction import (
    Journal,
    Transaction,
    current_versions,
    existing_files,
    in_the_way,
    is_behind_link,
    occupied_paths,
    own_report,
)
from pipeline.stages.count_labels import Labels
from pipeline.stages.provenance.table_files import TableFiles
from pipeline.stages.tokenize.results import TokenizedCorpus
from pipeline.stages.tokenize.skipped import rejected_records
from pipeline.stages.write import Shards


class Commit(StageWithoutTasks):
    """Ends the job. A runner may start it again, or twice at once, after any part of it."""

    progress_label = "commit"
    is_commit = True

    def finish(self, context: TaskContext, state: State, results: Sequence[None]) -> None:
        transaction = Transaction(context.job.work, context.job.config.name)
        transaction.commit(_prepare(context, state, transaction))

    def recover(self, handle: JobHandle) -> bool:
        """Finishes the commit of another attempt, which has moved or deleted the files that this one needed."""
        transaction = Transaction(handle.work, handle.name)
        journal = transaction.read_journal()
        if journal and journal.run_key == handle.run_key and transaction.finish_interrupted():
            return True
        existing = existing_dataset(handle.work.output, handle.name)
        if storage.stat(handle.job_path) or not existing or existing.manifest.fingerprint != handle.fingerprint:
            return False
        staging = Staging(handle.work.output, handle.name)
        storage.delete_folder(staging.job_folder(handle.run_key))
        storage.delete_if_empty(staging.folder)
        return True


@dataclass(frozen=True)
class MoveTask:
    """Some staged files."""

    files: list[WorkFile]

    @property
    def cost(self) -> int:
        return sum(file.size for file in self.files)


class CommitInTasks(Stage[MoveTask, None]):
    """The commit of a large job. An object store moves a file by copying it, so many workers share the moves."""

    progress_label = "commit"
    is_commit = True
    task_type = MoveTask
    is_checkpointed = False

    def plan(self, context: TaskContext, state: State) -> Iterator[MoveTask]:
        transaction = Transaction(context.job.work, context.job.config.name)
        journal = _prepare(context, state, transaction)
        transaction.begin(journal)
        return map(MoveTask, batched(journal.files[:-1], context.job.sizes.files_per_move))

    def run(self, context: TaskContext, task: MoveTask, output: TaskOutput) -> None:
        Transaction(context.job.work, context.job.config.name).move_in(context.job.run_key, task.files)
        # On a shared file system, whoever completes the commit must wait until these are visible.
        output.files += [replace(file, path=storage.join(context.job.output, file.path)) for file in task.files]

    def finish(self, context: TaskContext, state: State, results: Sequence[None]) -> None:
        Transaction(context.job.work, context.job.config.name).complete(context.job.run_key)

    def recover(self, handle: JobHandle) -> bool:
        return Commit().recover(handle)


def _prepare(context: TaskContext, state: State, transaction: Transaction) -> Journal:
    """Stages the manifest and the other small files, and checks that no file of the user's is in the way."""
    context = context._replace(objective=context.objective.with_labels(state.get(Labels).names))
    job = context.job
    name = job.config.name
    staging = Staging(job.output, name)
    splits = {
        split: Split(sum(shard.records for shard in shards), shards)
        for split, shards in state.get(Shards).by_split.items()
    }
    written = {file.path: file for file in state.files[staging.job_folder(job.run_key)]}
    shards = (shard for split in splits.values() for shard in split.shards)
    shard_files = [path for shard in shards for path in (shard.path, shard.index) if path]
    table_files = [file.path for file in state.get(TableFiles).files]
    files = [replace(written[staging.path(job.run_key, path)], path=path) for path in (*shard_files, *table_files)]

    def stage_file(target: str, content: Iterable[bytes]) -> WorkFile:
        staged: list[WorkFile] = []
        path = staging.path(job.run_key, target)
        with staging.full_disk_explained(), create_work_file(job.work, path, staged, durable=True) as file:
            for block in content:
                file.write(block)
        return replace(staged[0], path=target)

    others = [stage_file(target, content) for target, content in _other_files(context, state, splits)]
    manifest = build_manifest(context, state, splits, [*(file.path for file in others), *table_files])
    files += [*others, stage_file(name + SUFFIX, [manifest.as_bytes()])]

    # In this order, whatever another attempt moves in meanwhile is known to be ours by the time that we ask.
    present = occupied_paths(job.output, [file.path for file in files])
    present |= existing_files(job.output, shard_globs(job.config.output_format, name, splits, job.config.trainer))
    _, old_manifest = transaction.read_manifest()
    existing = existing_dataset(job.output, name)
    old_files = transaction.own_files(existing)
    foreign = present - old_files
    if foreign:
        raise in_the_way(job.output, foreign)
    outdated = present - {file.path for file in files}
    linked = [path for path in outdated if is_behind_link(job.output, path)]
    if linked:
        raise SettingsError(
            f"the old dataset has {plural(len(linked), 'shard')} behind a symbolic link, such as "
            f"{printable(storage.join(job.output, min(linked)))}, and we delete nothing outside the output folder",
            "Delete them, or move them away, and run the same command again.",
        )
    if existing and existing.manifest.fingerprint != job.fingerprint and not job.config.overwrite:
        raise SettingsError(
            f"another run has made a dataset of this name in {job.output} meanwhile", "Pass --overwrite."
        )
    if old_manifest != files[-1].checksum:
        old_files.update(own_report(job.output, name))
    return Journal(job.run_key, files, old_manifest, current_versions(job.output, old_files), job.config.keep_work_dir)


def _other_files(context: TaskContext, state: State, splits: dict[str, Split]) -> Iterator[tuple[str, Iterable[bytes]]]:
    """The path and the content of each file beside the shards and the manifest."""
    job = context.job
    name = job.config.name
    for file in job.tokenizer_files:
        yield f"{tokenizer_folder(name)}/{file}", [storage.read_bytes(job.tokenizer_file_path(file))]
    for path, content in sidecars(
        job.config, job.output, splits, context.objective.record_features, job.tokenizer_info
    ).items():
        yield path, [content]
    rejected = state.get(TokenizedCorpus).rejected
    if rejected:
        yield rejected_name(name), (json.dumps(entry).encode() + b"\n" for entry in rejected_records(job, rejected))
