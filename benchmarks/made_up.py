"""The listing and the task results that `simulate.py` makes up, shaped like those of the reference corpus.

Keys are spread evenly, as a hash spreads them. A made-up partition's `start` holds its range, and its `rows_at` the
number of slices that it stands for. Each function also counts the requests that the real task would make.
"""

import math
import os
import random
from collections import Counter

import msgspec
import numpy as np

from pipeline import storage
from pipeline.common.documents import BANDS
from pipeline.datasets.manifest import Shard
from pipeline.runtime.checkpoints import FinishedTask
from pipeline.runtime.external_sort import PARTITION, SortedFile, SortPass
from pipeline.runtime.token_files import TokenSlice, key_slice
from pipeline.runtime.work_files import WorkFile
from pipeline.runtime.work_folder import TOKENS_FOLDER
from pipeline.stages.clean_up import CleanUp
from pipeline.stages.near_dedupe import ClusterResult, FindLinks, MergeLinks, ResolveClusters
from pipeline.stages.select import Select
from pipeline.stages.selection import Selection
from pipeline.stages.shuffle import Shuffle
from pipeline.stages.statistics import TextCounts, WrittenTokens
from pipeline.stages.token_budget import CountLengths, Lengths
from pipeline.stages.tokenize.results import TokenizeResult
from pipeline.stages.tokenize.stage import Tokenize
from pipeline.stages.write import Write, WrittenShard
from pipeline.storage.object_store import UPLOAD_PART_BYTES

FILE_BYTES = 10**7
TOKENS_PER_BYTE = 0.37
TOKENS_PER_DOCUMENT = 2400
SHARD_BYTES_PER_TOKEN = 2.1
NEAR_DUPLICATES = 0.1  # of the documents
_random = random.Random(0)


def listing(files):
    for number in range(files):
        path = f"gs://corpus/{number % 1000}/part-{number}.jsonl.zst"
        yield storage.FileInfo(path, _about(FILE_BYTES), os.urandom(4).hex(), str(_random.getrandbits(50)))


def _about(number):
    """Real sizes differ, and so compress less well than equal ones would."""
    return max(1, round(number * _random.uniform(0.95, 1.05)))


class Output:
    """The files of one made-up task."""

    def __init__(self, folder, requests):
        self.prefix = f"{folder}/{os.urandom(16).hex()}"
        self.requests = requests
        self.files = []

    def file(self, size):
        path = f"{self.prefix}.{len(self.files)}.tokens"
        self.files.append(WorkFile(path, size, os.urandom(16).hex()))
        self.requests["write"] += 1
        if size > UPLOAD_PART_BYTES:  # S3 bills each part, and the upload's end. GCS bills a whole upload as one.
            self.requests["S3 upload part"] += 1 + math.ceil(size / UPLOAD_PART_BYTES)
        return path

    def token_slice(self, tokens):
        documents = max(1, tokens // TOKENS_PER_DOCUMENT)
        return TokenSlice(self.file(tokens * 2), documents, tokens, tokens * 2, tokens * 2, tokens_by_input={0: tokens})

    def keys(self, count):
        return key_slice(self.file(int(count) * 16), _about(count))


def result(context, stage, task, requests):
    folder = TOKENS_FOLDER if isinstance(stage, Tokenize) else f"{context.job.folder}/{stage.name}"
    output = Output(folder, requests)
    if stage.is_checkpointed:
        requests.update(read=1, write=1)
    made = (_sorted if isinstance(stage, SortPass) else _RESULTS[type(stage)])(context, stage, task, output)
    return FinishedTask(made, {}, output.files)


def _tokenized(context, stage, task, output):
    output.requests["read"] += len(task.input_split.files)
    tokens = int(task.cost * TOKENS_PER_BYTE)
    count = math.ceil(tokens * 2 / context.job.sizes.token_file_bytes)
    slices = [output.token_slice(_about(tokens // count)) for _ in range(count)]
    text = TextCounts(task.cost, lengths=_length_bins())
    return TokenizeResult(slices, tokens // TOKENS_PER_DOCUMENT, text)


def _length_bins():
    return {1 << power: _about(900) for power in range(20)}


def _resolved(context, stage, task, output):
    links = sum(piece.documents for piece in task.links)
    output.requests.update(read=150 * len(task.block_starts), write=4 * len(task.block_starts))  # roughly
    return ClusterResult([output.keys(links / len(task.block_starts)) for _ in task.block_starts])


def _selected(context, stage, task, output):
    output.requests["read"] += 1 + len(task.drop_list)
    kept = {name: int(getattr(task.slice, name) * (1 - NEAR_DUPLICATES)) for name in ("documents", "tokens", "size")}
    path = output.file(task.cost)
    return Selection([msgspec.structs.replace(task.slice, selection=path, rows_at=0, **kept)])


def _sorted(context, stage, task, output):
    sizes = context.job.sizes
    chunks = math.ceil(task.cost / sizes.sort_task_bytes)
    slices = sum(piece.rows_at if stage.number else 1 for piece in task.slices)
    output.requests["read"] += slices * (2 if isinstance(stage, Shuffle) else 1)  # the rows, and then the tokens
    output.requests["read"] += sum(piece.is_index for piece in task.slices)
    rows = sum(piece.documents for piece in task.slices)
    tokens = sum(piece.tokens for piece in task.slices) if isinstance(stage, Shuffle) else 0
    made = stage.result_type()
    if isinstance(stage, FindLinks) and not stage.number:
        rows *= BANDS
    if isinstance(stage, FindLinks) and not stage.is_scatter:  # a pair has half of its bands in common
        made.links = [output.keys(rows * NEAR_DUPLICATES / 2 / chunks) for _ in range(chunks)]
    elif isinstance(stage, MergeLinks) and not stage.is_scatter:
        made.links = [output.keys(rows / (BANDS / 2) / chunks) for _ in range(chunks)]
    elif not stage.is_scatter:
        made.slices = [output.token_slice(_about(tokens // chunks)) for _ in range(chunks)]
    else:
        paths = [output.file(task.cost // chunks) for _ in range(chunks)]
        path = output.file(1) if chunks > 1 else paths[0]
        made.sorted_files = [SortedFile(path, _partitions(stage, task, rows, tokens, chunks).tobytes(), chunks > 1)]
    return made


def _partitions(stage, task, rows, tokens, chunks):
    """Shares each range that the task has read out among the narrower ones."""
    fan_out = math.ceil(math.pow(task.buckets, 1 / stage.scatters))
    width = fan_out ** (stage.scatters - 1 - stage.number)
    documents_by_range = Counter()
    for piece in task.slices:
        documents_by_range[piece.start if stage.number else 0] += piece.documents
    partitions = []
    for wide, documents in sorted(documents_by_range.items()):
        share = documents / documents_by_range.total()
        ranges = np.arange(wide * fan_out, min((wide + 1) * fan_out, math.ceil(task.buckets / width)))
        buckets = np.minimum(width, task.buckets - ranges * width)
        own = np.zeros(len(ranges), PARTITION)
        own["range"] = own["start"] = ranges
        own["documents"] = np.maximum(1, rows * share * buckets / buckets.sum())
        own["tokens"] = tokens * share * buckets / buckets.sum()
        own["size"] = own["tokens"] * 2
        own["rows_at"] = math.ceil(chunks * share)
        partitions.append(own)
    return np.concatenate(partitions)


def _counted_lengths(context, stage, task, output):
    output.requests["read"] += 1
    return Lengths(_length_bins())


def _cleaned_up(context, stage, task, output):
    output.requests["write"] += 1  # a listing costs what a write does


def _written(context, stage, task, output):
    tokens = task.stop - task.start
    output.requests["read"] += tokens // context.job.sizes.read_tokens + len(task.slices)
    output.requests["write"] += 1  # the commit's copy
    size = int(tokens * SHARD_BYTES_PER_TOKEN)
    output.file(size)
    counted = WrittenTokens(tokens, 0, {token_id: _about(100_000) for token_id in range(64)})
    return WrittenShard(0, Shard(task.path, task.records, size, os.urandom(32).hex()), counted)


_RESULTS = {
    Tokenize: _tokenized,
    ResolveClusters: _resolved,
    Select: _selected,
    CountLengths: _counted_lengths,
    CleanUp: _cleaned_up,
    Write: _written,
}
