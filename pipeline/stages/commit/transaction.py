"""Publish: moves a finished dataset into place.

Everything is first made ready in the work folder and listed in a journal. From then on only deletions and moves
remain, which a rerun can finish.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from pipeline import events, storage
from pipeline.config.sources import SPLITS
from pipeline.containers.trainers import sidecars
from pipeline.hashing import from_json, json_bytes
from pipeline.manifest import SUFFIX, Split, load_dataset, manifest_path, tokenizer_folder
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker
from pipeline.stages.token_budget import splits_of
from pipeline.stages.tokenize.rejected import FOLDER as REJECTED
from pipeline.stages.tokenize.rejected import rejected_records
from pipeline.stats.build_manifest import manifest_of
from pipeline.storage.parallel import in_parallel

_JOURNAL = "journal.json"


@dataclass(frozen=True)
class Move:
    source: str  # inside the work folder
    target: str  # inside the output folder
    size: int


@dataclass(frozen=True)
class Journal:
    output: str
    outdated: list[str]
    moves: list[Move]  # the manifest is last
    keeps_tokens: bool


def publish(worker: Worker, state: Receipt) -> None:
    job, name = worker.job, worker.job.config.name
    sizes = {file.path: file.size for file in state.files}
    moves = [
        Move(part, str(target), sizes[part])
        for written in state.shards
        for part, target in zip(written.parts, (written.shard.path, written.shard.index), strict=False)
    ]
    by_split = {SPLITS[n]: [one.shard for one in state.shards if one.split == SPLITS[n]] for n in splits_of(job.config)}
    splits = {split: Split(sum(shard.records for shard in shards), shards) for split, shards in by_split.items()}
    others: list[Move] = []

    def stage(target: str, content: Iterable[bytes]) -> None:
        source = f"publish/{target}"
        with storage.create(job.path(source), durable=True) as file:
            others.append(Move(source, target, sum(map(file.write, content))))

    for file in storage.list_files(job.path(job.own_folder, "tokenizer")):
        stage(f"{tokenizer_folder(name)}/{file.path.rpartition('/')[2]}", [storage.read_bytes(file.path)])
    for target, content in sidecars(job.config, job.output, splits, worker.objective.features, job.tokenizer).items():
        stage(target, [content])
    if state.rejections:
        stage(f"{name}.rejected.jsonl", (json.dumps(entry).encode() + b"\n" for entry in rejected_records(job, state)))
    manifest = manifest_of(worker, state, splits, [move.target for move in others])
    stage(name + SUFFIX, [manifest.as_bytes()])

    old, moves = manifest_path(job.output, name), moves + others
    outdated = set(load_dataset(old).manifest.all_files() if storage.stat(old) else ()) - {m.target for m in moves}
    journal = Journal(job.output, sorted(outdated), moves, job.config.keep_work_dir)
    storage.write_bytes(job.path(_JOURNAL), json_bytes(journal), durable=True)
    _carry_out(job.work, journal)


def finish_publishing(work: str, output: str) -> bool:
    """Finishes what an interrupted run had begun to publish. False if it had not, or if that cannot be done."""
    try:
        journal: Journal = from_json(storage.read_bytes(storage.join(work, _JOURNAL)), Journal)
    except (FileNotFoundError, NotADirectoryError, ValueError, msgspec.ValidationError):
        return False
    paths = [*journal.outdated, *(path for move in journal.moves for path in (move.source, move.target))]
    if journal.output != output or not journal.moves or any(".." in path.split("/") for path in paths):
        return False

    def is_whole(move: Move) -> bool:
        found = storage.stat(storage.join(work, move.source)) or storage.stat(storage.join(output, move.target))
        return found is not None and found.size == move.size

    if all(in_parallel(is_whole, journal.moves)):
        events.info("Finishing the publishing of an interrupted run.")
        _carry_out(work, journal)
        return True
    if not storage.stat(storage.join(output, journal.moves[-1].target)):
        _delete_inside(output, [*journal.outdated, *(move.target for move in journal.moves)])
    storage.delete(storage.join(work, _JOURNAL))
    return False


def _carry_out(work: str, journal: Journal) -> None:
    def move(one: Move) -> None:
        if storage.stat(storage.join(work, one.source)):
            storage.move(storage.join(work, one.source), storage.join(journal.output, one.target))

    *files, manifest = journal.moves
    if storage.stat(storage.join(work, manifest.source)):
        storage.delete(storage.join(journal.output, manifest.target))
        _delete_inside(journal.output, journal.outdated)
        in_parallel(move, files)
        move(manifest)
    _clear_work(work, journal.keeps_tokens)


def _clear_work(work: str, keep_tokens: bool) -> None:
    """The journal goes last, so that a rerun finishes this too."""
    folders = {file.path[len(work) + 1 :].partition("/")[0] for file in storage.list_files(work, recursive=True)}
    for folder in (folders | {"publish"}) - {_JOURNAL, *(("encode", REJECTED) if keep_tokens else ())}:
        storage.delete_folder(storage.join(work, folder))
    storage.delete(storage.join(work, _JOURNAL))
    if not keep_tokens:
        storage.delete_folder(work)


def _delete_inside(folder: str, files: list[str]) -> None:
    """Never through a link that leads out of the folder. Subfolders that this empties go too."""
    paths = [storage.join(folder, file) for file in files]
    if storage.is_remote(folder):
        in_parallel(storage.delete, paths)
        return
    inside = os.path.realpath(folder).rstrip("/") + "/"
    for path in paths:
        if (os.path.realpath(os.path.dirname(path)) + "/").startswith(inside):
            storage.delete(path)
            with suppress(OSError):
                while len(path := os.path.dirname(path)) > len(folder):
                    os.rmdir(path)
