"""The two sorts that list, for each text file, the lines that an earlier document already has.

The documents of --validation_input come first, so their lines are listed where they stand in training.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.common.documents import TEXT_COLUMN, Schema
from pipeline.common.hashing import content_digest
from pipeline.common.ragged import Array, offsets_of, spans_of
from pipeline.runtime.external_sort import SortPass, SortTask, bucket_of_hash, write_rows
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice
from pipeline.stages.dedupe import DuplicatesResult, RouteDuplicates, first_with_same, with_drop_keys
from pipeline.stages.dedupe_lines.texts import LINE_KEYS, LINE_PLACES, most_key_bytes, read_text_file, values_of


def compared_lines(text: str, least: int) -> dict[str, int]:
    """The different lines of at least `least` characters in a text, each with the position of its first occurrence."""
    firsts: dict[str, int] = {}
    for position, line in enumerate(_lines(text)):
        if len(line) >= least:
            firsts.setdefault(line, position)
    return firsts


def lines_at(text: str, positions: list[int]) -> set[str]:
    lines = _lines(text)
    return {lines[position] for position in positions}


def without_lines(removed: set[str], text: str) -> str:
    """A text without the lines that equal one of these."""
    return "\n".join(whole for whole, line in zip(text.split("\n"), _lines(text), strict=True) if line not in removed)


def _lines(text: str) -> list[str]:
    """A text's lines, without their LF or CRLF."""
    return text.replace("\r\n", "\n").split("\n")


@dataclass(frozen=True)
class FindRepeatedLines(SortPass[DuplicatesResult]):
    """Brings together the keys of equal lines, and lists all but the first.

    A document has one key for a line, however often it repeats it. Equal keys stay in the documents' order.
    """

    progress_label = "dedupe lines"
    result_type = DuplicatesResult

    def schema(self, context: TaskContext) -> Schema:
        return LINE_KEYS

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        return state.slices

    def bytes_held(self, context: TaskContext, token_slice: TokenSlice) -> int:
        # Only a text file has a size beside its rows, and a task holds its keys in place of its text.
        return token_slice.documents * LINE_KEYS.row.itemsize + most_key_bytes(context.job.config, token_slice.size)

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: DuplicatesResult) -> None:
        if not self.is_scatter:
            _list_repeats(context, task, output, result)
            return
        if self.number:
            keys = TokenFileReader(context, LINE_KEYS).rows(task.slices)
        else:
            keys = np.concatenate(list(_line_keys(context, task)))
        if len(keys):
            buckets = bucket_of_hash(keys["digest"][:, 1], task.buckets)
            order = np.argsort(buckets, kind="stable")
            result.sorted_files.append(self.scatter_rows(keys.take(order), buckets[order], task.buckets, output))

    def finish(self, context: TaskContext, state: State, results: Sequence[DuplicatesResult]) -> State:
        state = super().finish(context, state, results)
        return with_drop_keys(state, (keys for result in results for keys in result.drop_keys))


def _line_keys(context: TaskContext, task: SortTask) -> Iterator[Array]:
    """The keys of the lines in a first pass's text files, a batch of documents at a time."""
    least = context.job.config.dedupe_lines
    for position, text_slice in enumerate(task.slices, task.first_slice):
        for first, documents in read_text_file(context, text_slice):
            by_document = [compared_lines(text.decode(), least) for text in values_of(documents, TEXT_COLUMN.name)]
            keys = LINE_KEYS.of(
                slice=position,
                document=first + np.repeat(np.arange(len(documents)), list(map(len, by_document))),
                line=[number for lines in by_document for number in lines.values()],
            )
            digests = b"".join(content_digest(line.encode()) for lines in by_document for line in lines)
            keys["digest"] = np.frombuffer(digests, "<u8").reshape(-1, 2)
            yield keys


def _list_repeats(context: TaskContext, task: SortTask, output: TaskOutput, result: DuplicatesResult) -> None:
    """Writes the places of a last pass's repeats. It reads a span at a time, since one line can swell a bucket."""
    distinct = LINE_KEYS.new_rows(0)
    offsets = offsets_of([key_slice.stored_bytes(LINE_KEYS) for key_slice in task.slices])
    for start, stop in spans_of(offsets, context.job.sizes.bucket_bytes):
        keys = np.concatenate([distinct, TokenFileReader(context, LINE_KEYS).rows(task.slices[start:stop])])
        is_first = first_with_same(keys["digest"]) == np.arange(len(keys))
        places = LINE_PLACES.of(**{column.name: keys[column.name][~is_first] for column in LINE_PLACES.per_document})
        result.drop_keys += write_rows(places, output)
        distinct = keys[is_first]


@dataclass(frozen=True)
class RouteRepeatedLines(RouteDuplicates):
    """Partitions the places of the repeats by text file."""

    progress_label = "line lists"

    def schema(self, context: TaskContext) -> Schema:
        return LINE_PLACES
