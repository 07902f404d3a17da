"""A split's stream: its spools, end to end. Here each is cut to its final length."""

import bisect
from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from pipeline.batches.ragged import offsets_of
from pipeline.config import Config
from pipeline.config.sources import TRAIN, VALIDATION
from pipeline.counters import Counters
from pipeline.errors import DataError, Problems, plural
from pipeline.objectives.base import Objective
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker
from pipeline.runtime.token_files import Spool, read_rows, shares_of


def splits_of(config: Config) -> list[int]:
    return [TRAIN, VALIDATION] if config.validation_fraction or config.validation_input else [TRAIN]


def streams_of(config: Config, state: Receipt) -> Iterator[tuple[int, list[Spool]]]:
    return ((split, [spool for spool in state.spools if spool.group == split]) for split in splits_of(config))


def overlapping(offsets: list[int], start: int, stop: int) -> slice:
    """The spools that hold [start, stop), given where each starts."""
    return slice(bisect.bisect_right(offsets, start) - 1, bisect.bisect_left(offsets, stop))


def check_budget(objective: Objective, problems: Problems) -> None:
    config, window = objective.config, objective.window
    if config.max_tokens and window and config.max_tokens < window and config.remainder == "drop":
        problems.add(
            f"--max_tokens {config.max_tokens} is too small for one record, which takes {window:,}",
            "Raise it, or lower --chunk_size.",
        )


def close_streams(worker: Worker, state: Receipt) -> None:
    """Applies --max_tokens, and drops the one remainder that each split has."""
    config, window = worker.job.config, worker.objective.window
    counts, closed = Counters(state.counts), []
    for split, spools in streams_of(config, state):
        total = available = _tokens(spools)
        if split == TRAIN and config.max_tokens and total > config.max_tokens:
            spools = _first_tokens(worker, spools, config.max_tokens)
            counts["dropped"]["over_budget"] += total - (total := _tokens(spools))
        if window and config.remainder == "drop":
            spools = _first_tokens(worker, spools, total - total % window)
            counts["dropped"]["remainder"] += total % window
        if split == TRAIN and not spools:
            raise _too_small(worker, counts, available)
        for spool in spools:
            counts[f"shares_{split}"].update(spool.shares)
        closed += spools
    state.spools, state.counts = closed, counts.plain()


def _tokens(spools: list[Spool]) -> int:
    return sum(spool.tokens for spool in spools)


def _first_tokens(worker: Worker, spools: list[Spool], limit: int) -> list[Spool]:
    """Windows may end inside a document. Other records take whole documents only."""
    offsets = offsets_of([spool.tokens for spool in spools]).tolist()
    whole = bisect.bisect_right(offsets, limit) - 1
    if offsets[whole] == limit:
        return spools[:whole]
    spool, wanted = spools[whole], limit - offsets[whole]
    rows = read_rows(worker.job.work, spool)
    ends = np.cumsum(rows["length"])
    if worker.objective.window:
        rows["length"] = np.diff(np.minimum(ends, wanted), prepend=0)
    rows = rows[rows["length"] > 0 if worker.objective.window else ends <= wanted]
    tokens = int(rows["length"].sum())
    shares = dict.fromkeys(spool.shares, tokens) if spool.shares and len(spool.shares) == 1 else shares_of(rows)
    return spools[:whole] + ([replace(spool.part(0, len(rows), 0, tokens), shares=shares)] if tokens else [])


def _too_small(worker: Worker, counts: Counters, available: int) -> DataError:
    config, window = worker.job.config, worker.objective.window
    skipped = Counter({reason.replace("_", " "): count for reason, count in counts["skipped"].items() if count})
    read = f"{plural(counts['documents']['read'], 'document')} read"
    read += "".join(f", {count:,} skipped as {reason}" for reason, count in skipped.most_common())
    if config.max_tokens and available > config.max_tokens:
        return DataError(
            f"the first training document is longer than --max_tokens {config.max_tokens}, and these records take "
            "whole documents",
            "Raise it, or cut the documents with --document_delimiter.",
        )
    if available and window:
        keep = " Or pass --remainder keep or pad." if config.objective == "lm" else ""
        return DataError(
            f"the corpus is too small for one record: it has {plural(available, 'token')} to train on, "
            f"and a record takes {window:,} ({read})",
            f"Add text, or lower --chunk_size.{keep}",
        )
    hints = {
        "too long": "Raise --chunk_size"
        + (", or pass --on_too_long truncate." if config.on_too_long == "skip" else "."),
        "too short": "Lower --minimum_size.",
        "bad record": "Run without --on_bad_record skip to see what is wrong with them.",
    }
    fix = next(
        (hints[reason] for reason, _ in skipped.most_common() if reason in hints), "Check the input and its fields."
    )
    if counts["documents"]["kept"] > 0:
        fix = "All that was kept went to validation: hold out less, or add text."
    return DataError(f"the corpus is too small for one record: no document is left to train on ({read})", fix)
