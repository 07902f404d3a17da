"""Encode: one unit's documents to spools of tokens."""

import functools
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from pipeline import storage
from pipeline.batches import Array, Counts, TokenBatch, Turn
from pipeline.config import Input
from pipeline.corpus.units import Unit
from pipeline.encoders.pieces import cut_into_pieces, cuts_exactly, encode_piece
from pipeline.errors import BadRecord
from pipeline.hashing import ContentHash, content_digest, fingerprint, from_json
from pipeline.objectives.base import Objective
from pipeline.spool import ROW
from pipeline.stages.documents import Batch, Long, UnitDocuments, text_of
from pipeline.stages.job import Worker
from pipeline.stages.receipts import Output, Receipt, SpoolWriter, remembered
from pipeline.stages.rejected import RejectedList
from pipeline.stages.statistics import Statistics
from pipeline.stages.threads import ordered_map


@dataclass(frozen=True, slots=True)
class EncodeTask:
    source: int
    unit: Unit

    @property
    def cost(self) -> int:
        return self.unit.size


class _Skipped(Exception):
    """A long document turned out not to be wanted. The argument is the reason."""


def plan(worker: Worker, state: Receipt) -> Iterator[EncodeTask]:
    with storage.open_read(worker.job.path(worker.job.own_folder, "units.jsonl")) as file:
        yield from (from_json(line, EncodeTask) for line in file)


def encode(worker: Worker, step: str, task: EncodeTask) -> Receipt:
    # The unit's place in the dataset is no part of the key, so that its tokens outlive another layout.
    source = worker.job.sources[task.source]
    key = fingerprint(worker.job.encoding_key, replace(source.settings, path="."), task.unit)
    work = functools.partial(_encode_unit, worker, task.unit, source.settings)
    receipt, number = remembered(worker.job, step, key, task.cost, work), str(task.source)
    receipt.spools = [
        msgspec.structs.replace(spool, group=source.split, shares={number: spool.tokens}) for spool in receipt.spools
    ]
    for name, (group, counter) in _BY_INPUT.items():
        receipt.counts[name] = {number: receipt.counts.get(group, {}).get(counter, 0)}
    return receipt


_BY_INPUT = {
    "documents_by_input": ("documents", "kept"),
    "tokens_by_input": ("tokens", "encoded"),
    "bytes_by_input": ("text", "bytes"),
}


def _encode_unit(worker: Worker, unit: Unit, settings: Input, output: Output) -> None:
    objective, statistics = worker.objective, Statistics(worker.objective)
    with RejectedList(output) as rejected, SpoolWriter(output, objective.dtype) as spools:
        documents = UnitDocuments(unit, settings, objective, output.counts, rejected.add)

        def report(tokens: int) -> None:
            output.progress(documents.reader.bytes_read / max(1, unit.size), tokens)

        for is_long, run in itertools.groupby(documents, lambda item: isinstance(item, Long)):
            if is_long:
                for document in run:
                    assert isinstance(document, Long)
                    spools.end_spool()
                    _encode_long(worker, document, output, statistics, report)
                continue
            batches = (batch for batch in run if isinstance(batch, Batch) and batch.documents)
            for encoded in ordered_map(
                lambda batch: (batch, *objective.encode(batch.prepared)), batches, worker.threads
            ):
                tokens, rows = kept_documents(objective, *encoded, output.counts, statistics)
                spools.add(tokens, rows)
                output.progress(encoded[0].bytes_read / max(1, unit.size), len(tokens.values))
    output.counts.add(statistics.totals())
    output.counts["documents"]["kept"] += sum(spool.documents for spool in output.receipt.spools)
    receipt = output.receipt
    receipt.examples, receipt.passed_over = statistics.examples, documents.reading.passed_over
    receipt.lines, receipt.continues_file = documents.lines, unit.start > 0


def kept_documents(
    objective: Objective, batch: Batch, tokens: TokenBatch, own_lengths: Array, counts: Counts, statistics: Statistics
) -> tuple[TokenBatch, Array]:
    config, keys = objective.config, batch.split_keys
    texts = list(map(str.encode, batch.prepared if objective.reads_plain_text else map(text_of, batch.documents)))
    digests = list(map(_digest, batch.documents, texts)) if config.dedupe or config.validation_fraction else []
    too_short = own_lengths < config.minimum_size
    no_tokens = (tokens.lengths == 0) & ~too_short
    if too_short.any() or no_tokens.any():
        counts["skipped"].update(too_short=int(too_short.sum()), no_tokens=int(no_tokens.sum()))
        kept = ~(too_short | no_tokens)
        tokens = tokens.take(np.flatnonzero(kept))
        texts, digests, keys = (list(itertools.compress(values, kept)) for values in (texts, digests, keys))
    statistics.see_text(b"\n".join(texts))
    statistics.counts["text"]["bytes"] -= max(0, len(texts) - 1)
    statistics.see_tokens(tokens, texts)
    statistics.see_lengths(tokens.lengths)
    counts["tokens"]["encoded"] += len(tokens.values)
    return tokens, _rows(objective, len(tokens), digests, keys)


def _digest(document: str | list[Turn], text: bytes) -> bytes:
    """A conversation's roles, and where its turns end, are part of its content."""
    return content_digest(text if isinstance(document, str) else json.dumps(document).encode())


def _rows(objective: Objective, count: int, digests: list[bytes], split_keys: list[bytes]) -> Array:
    def numbers(digests: list[bytes]) -> Array:
        return np.frombuffer(b"".join(digests), ">u8").reshape(-1, 2)

    rows = np.zeros(count, ROW)
    if digests:
        rows["digest"] = numbers(digests)
    if digests and (fraction := objective.config.validation_fraction):
        # No seed plays a part, so that a document is on the same side in every dataset made from it.
        deciding = numbers(list(map(content_digest, split_keys)) if split_keys else digests)
        rows["split"] = deciding[:, 1] < np.uint64(fraction * 2**64)
    return rows


def _encode_long(
    worker: Worker, document: Long, output: Output, statistics: Statistics, report: Callable[[int], None]
) -> None:
    """Into a spool of its own, which is dropped if the document is."""
    objective, tokenizer, config = worker.objective, worker.job.tokenizer, worker.job.config
    own, content, is_blank, length, before = Statistics(objective), ContentHash(), True, 0, b""

    def encoded(cut: tuple[str, str]) -> tuple[str, Array]:
        return cut[1], encode_piece(objective.encoder, *cut, objective.dtype)

    try:
        with SpoolWriter(output, objective.dtype) as spool:
            spool.add_tokens(np.array(tokenizer.begin))
            cuts = cut_into_pieces(objective.encoder, document.text.pieces, config.max_record_bytes)
            for piece, ids in ordered_map(encoded, cuts, worker.threads):
                spool.add_tokens(ids)
                content.update(text := piece.encode())
                own.see_text(text, before)
                own.see_tokens(TokenBatch(ids, np.array([0, len(ids)])), [text])
                is_blank, length, before = is_blank and not piece.strip(), length + len(ids), text
                report(len(ids))
            if is_blank or length < config.minimum_size:
                raise _Skipped("empty" if is_blank else "too_short")
            spool.add_tokens(np.array(tokenizer.separator))
            rows = _rows(objective, 1, [content.digest()], document.split_keys)
            rows["length"] = length = length + len(tokenizer.begin) + len(tokenizer.separator)
            spool.add_rows(rows)
    except _Skipped as skipped:
        output.counts["skipped"][skipped.args[0]] += 1
    except BadRecord as bad:
        document.reject(bad)
    else:
        own.see_lengths(rows["length"])
        own.counts["text"]["inexact_cuts"] += not cuts_exactly(tokenizer)
        statistics.add(own)
        output.counts["tokens"]["encoded"] += length
