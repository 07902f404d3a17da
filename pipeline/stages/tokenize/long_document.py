"""Encodes a document that is too long to hold, piece by piece."""

from collections.abc import Callable

import numpy as np

from pipeline.batches.ragged import Array, Ragged
from pipeline.errors import BadRecord
from pipeline.hashing import ContentHash
from pipeline.runtime.job import Worker
from pipeline.runtime.task_output import Output
from pipeline.runtime.threads import ordered_map
from pipeline.runtime.token_file_writer import SpoolWriter
from pipeline.stages.tokenize.batching import Long
from pipeline.stages.tokenize.kept import rows_of
from pipeline.stats.token_statistics import Statistics
from pipeline.tokenization.long_text import cut_into_pieces, cuts_exactly, encode_piece


class _Skipped(Exception):
    """A long document turned out not to be wanted. The argument is the reason."""


def encode_long(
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
            cuts = cut_into_pieces(objective.encoder, document.text.pieces, config.max_record_bytes, tokenizer.kind)
            for piece, ids in ordered_map(encoded, cuts, worker.threads):
                spool.add_tokens(ids)
                content.update(text := piece.encode())
                own.see_text(text, before)
                own.see_tokens(Ragged(ids, np.array([0, len(ids)])), [text])
                is_blank, length, before = is_blank and not piece.strip(), length + len(ids), text
                report(len(ids))
            if is_blank or length < config.minimum_size:
                raise _Skipped("empty" if is_blank else "too_short")
            spool.add_tokens(np.array(tokenizer.separator))
            rows = rows_of(objective, 1, [content.digest()], document.split_keys)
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
