"""Works out from a final slice's rows where in the records the write stage puts each of its segments."""

import numpy as np

from pipeline.batches.ragged import Array, offsets_of
from pipeline.objectives.base import AnyObjective
from pipeline.runtime.job import TaskContext
from pipeline.runtime.token_files import TokenFileReader, TokenSlice
from pipeline.stages.provenance.outcomes import outcomes_for


def placements(context: TaskContext, one: TokenSlice, before: int) -> Array:
    """An outcome for each segment and token column. `before` counts tokens for windows, and otherwise records."""
    reader = TokenFileReader(context)
    rows = reader.rows([one])
    if window := context.objective.window:
        # The budget may end the slice inside its last document.
        offsets = before + np.minimum(offsets_of(reader.schema.tokens(rows)), one.tokens)
        outcomes = _in_windows(rows, offsets, window)
    else:
        is_truncated = rows["truncated"] > 0
        if is_truncated.any():  # only the objective knows which columns lose the tokens
            rows["lengths"][is_truncated] = reader.chosen_documents([one.path], [rows[is_truncated]]).rows["lengths"]
        records = rows["record"].astype(np.int64) - one.packed.first if one.packed else np.arange(len(rows))
        outcomes = _side_by_side(context.objective, rows, before + records)
    outcomes["split"] = one.split
    return outcomes


def _in_windows(rows: Array, offsets: Array, window: int) -> Array:
    """Cuts documents at the ends of records. `offsets` are their places in the split's stream of tokens."""
    cuts = np.sort(np.append(offsets, np.arange(offsets[0] // window * window + window, offsets[-1], window)))
    lengths = np.diff(cuts)
    starts = cuts[:-1][lengths > 0]
    outcomes = outcomes_for(rows).take(np.searchsorted(offsets, starts, "right") - 1)
    outcomes["output_record"], outcomes["start"] = np.divmod(starts, window)
    outcomes["stop"] = outcomes["start"] + lengths[lengths > 0]
    return outcomes


def _side_by_side(objective: AnyObjective, rows: Array, records: Array) -> Array:
    """Lays whole segments out in their records, whose numbers ascend."""
    first_in_record = np.searchsorted(records, records)
    lead = objective.tokens_before_segment
    token_columns = [position for position, column in enumerate(objective.schema.per_token) if column.holds_tokens]
    by_column = []
    for token_column, position in enumerate(token_columns):
        lengths = rows["lengths"][:, position]
        offsets = offsets_of(lead + lengths)
        outcomes = outcomes_for(rows)
        outcomes["token_column"] = token_column
        outcomes["output_record"] = records
        outcomes["start"] = offsets[:-1] - offsets[first_in_record] + lead
        outcomes["stop"] = outcomes["start"] + lengths
        by_column.append(outcomes)
    return np.concatenate(by_column)


def feature_names(objective: AnyObjective) -> list[str]:
    """By token column, the feature in which `start` and `stop` count; or the column's name, if it feeds several."""
    columns = [column.name for column in objective.schema.per_token if column.holds_tokens]
    features = [name for name, feature in objective.features.items() if feature.counted]
    return features if len(features) == len(columns) else columns
