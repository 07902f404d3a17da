"""--decontaminate: drops documents that share a run of words with an evaluation text.

Only letters and digits are compared, so "well-known", "well known" and "WellKnown" are the same. A passage of an
evaluation text (n words, or a whole shorter text) matches where a part of a document has its letters from the start of
a word to the end of one. Passages differ in length, so each is looked up by the hash of its first letters, its anchor.
A question is looked up in the same way, but matches only if its choices stand near it.

`index.py` decides what the index holds.
"""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.common.hashing import content_digest
from pipeline.common.ragged import Array
from pipeline.common.sizes import Sizes
from pipeline.config import Config
from pipeline.config.steps import StepSpec
from pipeline.steps.base import PreparedStep, Step
from pipeline.steps.batch import HITS_GROUP, TextBatch
from pipeline.steps.decontaminate.files import index_evaluation_texts
from pipeline.steps.decontaminate.lookup import (
    CHOICE_WORDS,
    LONGEST_REACH,
    MOST_FILES,
    PART_BREAK,
    Letters,
    Table,
    anchor_lengths,
    choice_keys,
    pieces_of,
)


class Decontaminate(Step):
    """Drops the documents that hold something of the index, and names the files that it came from."""

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        file = io.BytesIO(data)
        self._files: list[str] = np.load(file).tolist()
        self._questions = np.load(file)
        self._anchors = Table(file)
        self._passages = Table(file)
        self._question_texts = Table(file)
        self._choices = Table(file)
        self._anchor_lengths = np.unique(anchor_lengths(np.unique(self._anchors.values))).tolist()

    @classmethod
    def prepare(cls, kind: str, argument: Any, config: Config, sizes: Sizes) -> PreparedStep:
        index, files = index_evaluation_texts(argument, config, sizes)
        return PreparedStep(StepSpec(kind, "", kind, content_digest(index).hex()), index, list(files.values()))

    def __call__(self, batch: TextBatch) -> None:
        matched: dict[int, set[str]] = defaultdict(set)
        for positions, pieces in pieces_of(list(map(PART_BREAK.join, batch.parts))):
            for piece, file in self._matches(Letters(pieces)):
                matched[positions[piece]].add(self._files[file])
        for files in matched.values():
            batch.counters[HITS_GROUP].update(files)
        batch.drop({position: f"shares text with {min(files)}" for position, files in matched.items()})

    def _matches(self, letters: Letters) -> Iterator[tuple[int, int]]:
        """Each text that holds a passage, or a question with its choices; and the file that those came from."""
        for words, stops in self._anchored_spans(letters):
            hashes = letters.hashes(letters.offsets[words], stops)
            found, files = self._passages.find(hashes)
            yield from set(zip(letters.owners[words[found]].tolist(), files.tolist(), strict=True))
            for span in self._question_texts.find(hashes)[0]:
                stop_word = int(np.searchsorted(letters.offsets, stops[span]))
                for file in self._files_by_choices(letters, words[span], stop_word, hashes[span]):
                    yield letters.owners[words[span]], file

    def _anchored_spans(self, letters: Letters) -> Iterator[tuple[Array, Array]]:
        """The spans that start like something of the index and are as long: each one's first word, and its end."""
        starts = letters.offsets[:-1]
        room = letters.offsets[letters.firsts[letters.owners + 1]] - starts
        for anchor_length in self._anchor_lengths:
            words = np.flatnonzero(room >= anchor_length)
            found, lengths = self._anchors.find(letters.hashes(starts[words], starts[words] + anchor_length))
            fits = lengths <= room[words[found]]
            words = words[found][fits]
            stops = starts[words] + lengths[fits]
            ends_word = letters.is_boundary[stops]
            yield words[ends_word], stops[ends_word]

    def _files_by_choices(self, letters: Letters, first: int, stop: int, question_hash: Array) -> list[int]:
        """The files of the questions whose text is the words from `first` to `stop`, and whose choices are near."""
        text = letters.owners[first]
        text_stop = letters.firsts[text + 1]
        before = np.arange(max(letters.firsts[text], first - LONGEST_REACH), first)
        after = np.arange(stop, min(text_stop, stop + LONGEST_REACH))
        words = np.repeat(np.append(before, after), CHOICE_WORDS)
        stop_words = words + np.arange(len(words)) % CHOICE_WORDS + 1
        fits = stop_words <= np.where(words < first, first, text_stop)
        words = words[fits]
        hashes = letters.hashes(letters.offsets[words], letters.offsets[stop_words[fits]])
        found, questions = self._choices.find(choice_keys(question_hash, hashes))
        is_near = np.maximum(first - words[found], words[found] - stop) <= self._questions["reach"][questions]
        distinct = np.unique(np.stack([questions.astype(np.uint64), hashes[found]])[:, is_near], axis=1)
        questions, counts = np.unique(distinct[0], return_counts=True)
        rows = self._questions[questions]
        files: list[int] = np.unique(rows["file"][counts >= rows["needed"]])[:MOST_FILES].tolist()
        return files
