"""Outcomes: rows that each say one thing that happened to a document."""

import numpy as np

from pipeline.batches.documents import Column, Documents, Schema
from pipeline.batches.ragged import Array, Ragged
from pipeline.runtime.state import Outcomes, ProvenanceNotes
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenSlice

KEPT = "kept"  # the tokens from `start` to `stop` of a record are the document's
TRUNCATED = "truncated"
DROPS = (TRUNCATED, "over_budget", "remainder")  # `stop - start` of its tokens are dropped; any other status skips it

# Of the standard columns, an outcome uses the document's id and `copy`. Once it is located, `number` is the document's
# row in the table.
OUTCOMES = Schema(
    per_document=(
        Column("status", "<u2"),  # a position in `statuses`
        Column("split", "u1"),
        Column("token_column", "u1"),
        Column("output_record", "<i8"),  # in its split
        Column("start", "<i8"),
        Column("stop", "<i8"),
        Column("has_original", "?"),  # whether it is a duplicate, of the document with this id:
        Column("original_input_split", "<u4"),
        Column("original_index", "<u8"),
        Column("bucket", "<u4"),  # of the sort
    )
)


def statuses(notes: ProvenanceNotes) -> list[str]:
    """All the statuses that a job's outcomes may have."""
    return list(dict.fromkeys([KEPT, *DROPS, *sorted({one.status for one in notes.outcomes})]))


def outcomes_for(rows: Array) -> Array:
    """A blank outcome for each of these documents."""
    outcomes = OUTCOMES.new_rows(len(rows))
    for name in ("input_split", "index", "copy"):
        outcomes[name] = rows[name]
    return outcomes


def as_documents(outcomes: Array) -> Documents:
    """Outcomes in the form that the external sort takes."""
    return Documents(OUTCOMES, Ragged(np.empty(0, np.uint8), np.zeros(len(outcomes) + 1, np.int64)), outcomes)


def new_notes_path(output: TaskOutput, suffix: str) -> str:
    """A path beside the task's folder, since that is deleted as soon as its tokens are no longer needed."""
    folder, _, name = output.new_path(suffix).rpartition("/")
    return f"{folder}.provenance/{name}"


def save_outcomes(output: TaskOutput, status: str, outcomes: Array) -> None:
    """Writes outcomes of one status to a work file, which the provenance stages will read."""
    if not len(outcomes):
        return
    path = new_notes_path(output, ".outcomes")
    with output.create(path) as file:
        file.write(outcomes.view(np.uint8))
    output.provenance.outcomes.append(Outcomes(status, TokenSlice(path, len(outcomes), tokens=0, size=0, rows_at=0)))
