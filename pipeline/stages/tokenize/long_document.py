"""Tokenizes a document that is too long to hold, piece by piece."""

import math
from collections.abc import Callable

import numpy as np

from pipeline.common.documents import CONTENT_KEYS
from pipeline.common.errors import BadRecord, EngineMismatch
from pipeline.common.hashing import ContentHash
from pipeline.common.ragged import Array, Ragged
from pipeline.common.threads import ordered_map
from pipeline.runtime.job import TaskContext
from pipeline.runtime.task_output import TaskOutput, TokenFileWriter
from pipeline.runtime.token_files import TokenSlice
from pipeline.stages.statistics import TextStatistics
from pipeline.stages.tokenize.kept import new_rows
from pipeline.stages.tokenize.minhash import MinHash, RunningMinHash
from pipeline.steps.batch import TextBatch
from pipeline.tokenization.checks import check_ids
from pipeline.tokenization.long_text import cut_into_pieces, cuts_exactly, encode_piece


class _Skipped(Exception):
    """A long document turned out not to be wanted. The argument is the reason."""


def tokenize_long(
    context: TaskContext,
    batch: TextBatch,
    output: TaskOutput,
    statistics: TextStatistics,
    report: Callable[[int], None],
) -> list[TokenSlice]:
    """Writes a batch of one long text to a token file of its own, which is discarded if the batch drops the text."""
    own_statistics = TextStatistics(context.objective)
    try:
        with TokenFileWriter(output, context.objective.schema, max_bytes=math.inf) as writer:
            _write(context, batch, writer, own_statistics, report)
    except _Skipped as unwanted:
        batch.drop({0: ""}, unwanted.args[0])
    except BadRecord as error:
        batch.reject({0: error})
    except EngineMismatch as mismatch:
        raise mismatch.at(batch.describe_place(batch.indices[0])) from mismatch
    else:
        statistics.add(own_statistics)
    return writer.slices


def _write(
    context: TaskContext,
    batch: TextBatch,
    writer: TokenFileWriter,
    statistics: TextStatistics,
    report: Callable[[int], None],
) -> None:
    objective = context.objective
    info = objective.info
    config = context.job.config
    begin = np.array(info.begin, objective.token_dtype)
    separator = np.array(info.separator, objective.token_dtype)

    def tokenized(cut: tuple[str, str]) -> tuple[str, Array]:
        return cut[1], encode_piece(objective.tokenizer, *cut, objective.token_dtype)

    content = ContentHash()
    minhash = RunningMinHash(MinHash(config.near_dedupe_threshold)) if config.near_dedupe else None
    is_blank = True
    length = 0
    previous_text = b""
    last_ids = begin[:0]
    cuts = cut_into_pieces(
        objective.tokenizer,
        batch.documents[0].pieces,
        config.max_record_bytes,
        info.kind,
        objective.sizes.piece_characters,
    )
    for number, (piece, ids) in enumerate(ordered_map(tokenized, cuts, context.threads)):
        check_ids(info, ids)
        if number == 0:
            begin = begin[:0] if objective.is_own_token(ids[:1], info.begin).any() else begin
            writer.add_data(begin)
        writer.add_data(ids)
        text = piece.encode()
        content.update(text)
        if minhash:
            minhash.update(piece)
        statistics.see_text(text, previous_text)
        statistics.see_tokens(Ragged(ids, np.array([0, len(ids)])), [text])
        is_blank = is_blank and not piece.strip()
        last_ids = ids[-1:] if len(ids) else last_ids
        length += len(ids)
        previous_text = text
        report(len(ids))
    if is_blank or length < config.minimum_size:
        raise _Skipped("empty" if is_blank else "too_short")
    if objective.is_own_token(last_ids, info.separator).any():
        separator = separator[:0]
    writer.add_data(separator)

    rows = new_rows(objective.schema, batch, [content.digest()])
    rows["lengths"] = len(begin) + length + len(separator)
    if minhash:
        rows["bands"] = minhash.bands(rows["digest"][:, 0])
    if objective.has_own_content_keys:
        rows[CONTENT_KEYS] = batch.columns[CONTENT_KEYS]
    writer.add_rows(rows)
    statistics.see_lengths(rows["lengths"][:, 0])
    statistics.text.inexact_cuts += not cuts_exactly(info)
