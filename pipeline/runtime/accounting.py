"""The accounting: what the stages count of documents and tokens, and the totals that follow from it.

Counters only rise. A stage that leaves a document out counts that; it never takes back what an earlier one counted.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Schema
from pipeline.common.ragged import Array
from pipeline.datasets.manifest import EXCLUDED, IN_EXCLUDED_DATASET, DocumentCounts, DroppedSample, Edits, TokenCounts

_REASONS_OF_PAGES = ("http_error", "not_html", "undecodable", "page_too_large", "page_too_complex", "no_text")
REASONS_BEFORE_FILTERS = ("repeated_header", *_REASONS_OF_PAGES, "bad_record", "empty")
_REASONS_OF_TOKENS = ("too_short", "no_tokens", "too_long")
REASONS_OF_DROP_LISTS = (EXCLUDED, IN_EXCLUDED_DATASET, "duplicate", "near_duplicate")
_REASONS_AFTER_FILTERS = ("dedupe_lines", *_REASONS_OF_TOKENS, *REASONS_OF_DROP_LISTS, "not_sampled")

SAMPLES_PER_REASON = 3
_MAX_INPUTS_SAMPLED = 20


def count_left_out(counters: Counters, reason: str, rows: Array, schema: Schema) -> None:
    """Counts documents that were tokenized, and are skipped after all."""
    counters["skipped"][reason] += len(rows)
    counters["documents"]["left_out"] += len(rows)
    counters["tokens"]["left_out"] += int(schema.stored_tokens(rows).sum())
    counters["documents"]["truncated_and_left_out"] += int(np.count_nonzero(rows["truncated"]))
    counters["tokens"]["truncated_and_left_out"] += int(rows["truncated"].sum())


def in_order_of_steps(skipped: Mapping[str, int], filters: Sequence[str]) -> dict[str, int]:
    """Counts by reason, in the order in which a document meets the reasons. `filters` has the filters' own."""
    order = [*REASONS_BEFORE_FILTERS, *filters, *_REASONS_AFTER_FILTERS]
    return {reason: skipped[reason] for reason in dict.fromkeys([*order, *skipped]) if reason in skipped}


def count_truncated(counters: Counters, rows: Array) -> None:
    counters["documents"]["truncated"] += int(np.count_nonzero(rows["truncated"]))
    counters["tokens"]["truncated"] += int(rows["truncated"].sum())


def count_repeats(counters: Counters, rows: Array, schema: Schema) -> None:
    counters["documents"]["repeated"] += len(rows)
    counters["tokens"]["repeated"] += int(schema.tokens(rows).sum())


def running_totals(counters: Counters) -> dict[str, int]:
    """What these counters add to the main figures. A stage that leaves documents out adds a negative number."""
    documents = counters["documents"]
    tokens = counters["tokens"]
    return {
        "documents_read": documents["read"],
        "documents_kept": documents["tokenized"] - documents["left_out"],
        "bad_records": counters["skipped"]["bad_record"],
        "tokens_encoded": tokens["tokenized"] - tokens["left_out"] + tokens["repeated"],
        "tokens_written": tokens["written"],
    }


def final_totals(counters: Counters, skipped_in_inputs: int) -> tuple[DocumentCounts, TokenCounts]:
    """The manifest's figures, checked to balance. `skipped_in_inputs` is the sum of the inputs' own skip counts."""
    running = running_totals(counters)
    truncated_documents, truncated_tokens = (
        counters[group]["truncated"] - counters[group]["truncated_and_left_out"] for group in ("documents", "tokens")
    )
    dropped = _by_reason({**counters["dropped"], "truncated": truncated_tokens})
    documents = DocumentCounts(
        read=running["documents_read"],
        kept=running["documents_kept"],
        skipped={"empty": 0, **_by_reason(counters["skipped"])},
        truncated=truncated_documents,
        repeats=counters["documents"]["repeated"],
    )
    tokens = TokenCounts(
        encoded=running["tokens_encoded"],
        added=counters["added"].total(),
        written=running["tokens_written"],
        dropped=sum(dropped.values()),
        padding=counters["tokens"]["padding"],
        added_by_reason=_by_reason(counters["added"]),
        dropped_by_reason=dropped,
        with_loss=counters["tokens"]["with_loss"] or None,
    )
    balances = (
        documents.read == documents.kept + sum(documents.skipped.values())
        and sum(documents.skipped.values()) == skipped_in_inputs
        and documents.kept + documents.repeats == counters["documents"]["selected"]
        and tokens.encoded + tokens.added == tokens.written + tokens.dropped
    )
    if not balances:
        raise AssertionError(f"the accounting does not balance, so nothing is committed: {documents} {tokens}")
    return documents, tokens


def edits_by_step(counters: Counters, steps: Iterable[str]) -> dict[str, Edits]:
    """The manifest's `edited`. The names in `steps` come first, in their order."""
    edited = _by_reason(counters["edited"])
    return {
        name: Edits(edited[name], counters["characters_removed"][name], counters["characters_added"][name])
        for name in (*steps, *edited)
        if name in edited
    }


def _by_reason(counts: Mapping[str, int]) -> dict[str, int]:
    return {reason: count for reason, count in sorted(counts.items()) if count}


def first_samples(samples: Iterable[DroppedSample]) -> list[DroppedSample]:
    """Of samples in the corpus's order, the first few for each input and reason."""
    counts: Counter[tuple[int, str]] = Counter()
    firsts = []
    for sample in samples:
        counts[sample.input, sample.reason] += 1
        if counts[sample.input, sample.reason] <= SAMPLES_PER_REASON and sample.input < _MAX_INPUTS_SAMPLED:
            firsts.append(sample)
    return sorted(firsts, key=lambda sample: (sample.input, sample.reason))
