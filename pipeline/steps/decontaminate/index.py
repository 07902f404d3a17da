"""Decides what in the evaluation items is evidence that a document holds one, and builds the index of that.

1. Each text is cut into passages: every run of n words, or the whole of a shorter text. Bare numbers are left out.
2. A passage that most items hold, in one file or in all, is common: a system prompt, an instruction, a template.
3. The passages that consist mainly of common ones are left out.
4. Each question is added with its choices, since together they tell an item even if each is short or common.
5. An item of which nothing is left, since a few others quote it whole, gets its common passages back.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.common.ragged import Array
from pipeline.datasets.manifest import EvaluationFile
from pipeline.steps.decontaminate.items import Item
from pipeline.steps.decontaminate.lookup import (
    CHOICE_WORDS,
    LONGEST_REACH,
    PASSAGE,
    QUESTION,
    Index,
    Letters,
    pieces_of,
)
from pipeline.steps.words import WORD

_LEAST_WORDS = 8  # of a text that is shorter than the n-gram
_LEAST_WORDS_BESIDE_NUMBERS = 3  # in a run of n words
_NEEDED_CHOICES = 3
_LABEL_WORDS = 6  # that may stand before each choice, as in `<li class="option">Option B:`
_LEAD_WORDS = 12  # that may stand between a question and its choices
_LONGEST_QUESTION = 4000  # in characters
_MOST_LINES = 20  # a text file with more is a list of items, and one with fewer may also be one item
_FEW_ITEMS = 3
_NOBODY = -1

# A text counts for its `item` within its file, and for its `record` among all files. The two differ in a text file.
_TEXT = np.dtype([("file", "<i4"), ("item", "<i4"), ("record", "<i4"), ("is_passage", "?"), ("is_copy", "?")])


class _Runs(NamedTuple):
    """The passages of some texts, with the words that each one spans."""

    letters: Letters
    texts: Array  # the position of each of its texts among all
    firsts: Array
    stops: Array
    rows: Array  # of `PASSAGE`, each owned by its text


class IndexBuilder:
    """Gathers evaluation items into an `Index`. `clean` is what the job does to a document's text."""

    def __init__(self, ngram: int, clean: Callable[[str], str]) -> None:
        self._ngram = ngram
        self.least_words = min(ngram, _LEAST_WORDS)
        self._clean = clean
        self._files: dict[str, int] = {}
        self._texts: list[str] = []
        self._places: list[tuple[int, int, int, bool, bool]] = []  # as in `_TEXT`
        self._numbers: dict[int, int] = {}  # of items and records, by their identities
        self._asking: list[tuple[int, Item]] = []  # the items with choices, each with the position of its first text
        self._least_records = 2

    def add_items(self, file: str, items: Sequence[Item]) -> None:
        """Adds the items of records, or of a table's rows."""
        self._files.setdefault(file, len(self._files))
        for item in items:
            number = self._number(item.identity)
            if item.choices and len(item.question) <= _LONGEST_QUESTION:
                self._asking.append((len(self._texts), item))
            passages = set(item.passages)
            for text in item.texts:
                self._add_text(file, text, number, number, is_passage=text in passages)

    def add_plain_text(self, file: str, text: str) -> None:
        """Adds a text whole and line by line, since a line may be an item or a part of one."""
        self._files.setdefault(file, len(self._files))
        self._least_records = 3  # two lists that overlap share items, not a template
        lines = [line for line in text.splitlines() if line.strip()]
        record = self._number(hash(tuple(lines))) if len(lines) <= _MOST_LINES else _NOBODY
        for line in lines:
            item = self._number(hash((line,)))
            self._add_text(file, line, item, item if record == _NOBODY else record)
        if len(lines) > 1:
            self._add_text(file, text, _NOBODY, record, is_copy=True)

    def _number(self, identity: int) -> int:
        return self._numbers.setdefault(identity, len(self._numbers))

    def _add_text(
        self, file: str, text: str, item: int, record: int, is_passage: bool = False, is_copy: bool = False
    ) -> None:
        # Both forms, since what the cleaning does to a passage can depend on the text around it.
        for form in dict.fromkeys([text, self._clean(text)]):
            self._texts.append(form)
            self._places.append((self._files[file], item, record, is_passage, is_copy or form != text))

    def build(self) -> tuple[Index, list[EvaluationFile]]:
        """The index, and what each file gave to it."""
        places = np.array(self._places, _TEXT)
        common, can_match = self._common_passages(places)
        passages = [np.zeros(0, PASSAGE)]
        passages += [self._own_passages(runs, places, *common) for runs in self._runs(np.arange(len(places)))]
        questions, question_texts, choices, asking = self._questions(places)

        protected = [places["record"][rows["owner"]] for rows in passages]
        protected.append(places["record"][[position for position, _ in asking]])
        is_unprotected = ~np.isin(places["record"], np.concatenate(protected)) & can_match
        is_unprotected &= (places["item"] != places["record"]) | (
            self._items_by_file(places)[places["file"]] <= _FEW_ITEMS
        )
        passages += [runs.rows for runs in self._runs(np.flatnonzero(is_unprotected))]

        rows = np.concatenate(passages)
        passages.clear()
        rows["owner"] = places["file"][rows["owner"]]
        index = Index(list(self._files), rows, questions, question_texts, choices)
        return index, self._figures(places, can_match, asking)

    def _runs(self, chosen: Array) -> Iterator[_Runs]:
        """The passages of the texts at these positions, in groups."""
        for positions, pieces in pieces_of([self._texts[position] for position in chosen.tolist()]):
            letters = Letters(pieces)
            weights, lettered = map(_running_sums, letters.weights())
            stops = np.searchsorted(weights, weights[:-1] + self._ngram * WORD)
            firsts = np.flatnonzero(stops <= letters.firsts[letters.owners + 1])
            least_lettered = min(self._ngram, _LEAST_WORDS_BESIDE_NUMBERS) * WORD
            firsts = firsts[lettered[stops[firsts]] - lettered[firsts] >= least_lettered]

            is_whole = self._can_match_whole(letters, letters.firsts)
            is_whole[letters.owners[firsts]] = False
            stops = np.append(stops[firsts], letters.firsts[1:][is_whole])
            firsts = np.append(firsts, letters.firsts[:-1][is_whole])
            owners = chosen[positions][letters.owners[firsts]]
            yield _Runs(letters, chosen[positions], firsts, stops, letters.passages(firsts, stops, owners))

    def _can_match_whole(self, letters: Letters, edges: Array) -> Array:
        """For each run of words between two `edges`, whether it is long enough to match, and is not only numbers."""
        weights, lettered = (np.diff(_running_sums(values)[edges]) for values in letters.weights())
        can_match: Array = (weights >= self.least_words * WORD) & (lettered >= WORD)
        return can_match

    def _common_passages(self, places: Array) -> tuple[tuple[Array, Array], Array]:
        """Finds the passages that more than half of the items hold.

        It gives their sorted keys, once counted over all files and once within each file. It also gives whether each
        text has any passage at all.
        """
        hashes = np.zeros(0, np.uint64)
        owners = np.zeros(0, np.int32)
        groups = [(runs.rows["hash"].copy(), runs.rows["owner"].copy()) for runs in self._runs(np.arange(len(places)))]
        if groups:
            hashes, owners = map(np.concatenate, zip(*groups, strict=True))
        del groups
        files = places["file"][owners]

        records = len(np.setdiff1d(places["record"], [_NOBODY]))
        in_all = _held_by_many(hashes, places["record"][owners], max(self._least_records, records // 2 + 1))
        least_items = np.maximum(2, self._items_by_file(places) // 2 + 1)
        in_file = _held_by_many(_file_keys(hashes, files), places["item"][owners], least_items.astype(np.int32)[files])
        return (in_all, in_file), np.bincount(owners, minlength=len(places)) > 0

    def _items_by_file(self, places: Array) -> Array:
        distinct = np.unique(places[places["item"] != _NOBODY][["file", "item"]])
        return np.bincount(distinct["file"], minlength=len(self._files))

    def _own_passages(self, runs: _Runs, places: Array, in_all: Array, in_file: Array) -> Array:
        """The passages that tell their item from the others.

        A word is an item's own if no common passage covers it. A passage is kept if it has 8 such words. In a text
        where none has that many, those that have the most are kept.
        """
        letters, texts, firsts, stops, rows = runs
        place = places[rows["owner"]]
        is_common = _is_among(rows["hash"], in_all) | _is_among(_file_keys(rows["hash"], place["file"]), in_file)
        is_common &= ~place["is_passage"]
        size = len(letters.offsets)
        covering = np.bincount(firsts[is_common], minlength=size) - np.bincount(stops[is_common], minlength=size)
        is_own = np.cumsum(covering)[:-1] == 0
        own_weights = _running_sums(letters.weights()[0] * is_own)
        own = own_weights[stops] - own_weights[firsts]
        most = np.zeros(len(letters.firsts), np.int64)
        np.maximum.at(most, letters.owners[firsts], own)
        kept = rows[own >= np.clip(most, 1, self.least_words * WORD)[letters.owners[firsts]]]

        # What stands between common passages is like a text of its own, so a short stretch matches whole.
        edges = np.union1d(letters.firsts, np.flatnonzero(np.diff(is_own)) + 1)
        is_whole = self._can_match_whole(letters, edges) & is_own[edges[:-1]]
        is_whole &= np.diff(own_weights[edges]) < self._ngram * WORD
        owners = texts[letters.owners[edges[:-1][is_whole]]]
        return np.append(kept, letters.passages(edges[:-1][is_whole], edges[1:][is_whole], owners))

    def _questions(self, places: Array) -> tuple[Array, Array, Array, list[tuple[int, Item]]]:
        """The index's tables of questions, of their texts and of their choices; and the items that those protect."""
        files = places["file"].tolist()
        # One question with the same choices in most items is their template. Something else tells them apart.
        items = self._items_by_file(places)
        askers = {(files[position], item.question, *item.choices, item.identity) for position, item in self._asking}
        copies = Counter(asker[:-1] for asker in askers)
        questions: list[tuple[int, int, int]] = []
        texts = [np.zeros(0, PASSAGE)]
        choices = [np.zeros(0, PASSAGE)]
        protected = []
        for position, item in self._asking:
            file = files[position]
            if copies[file, item.question, *item.choices] > max(2, items[file] / 2):
                continue
            written = (item.question, *item.choices)
            for form in dict.fromkeys([written, tuple(map(self._clean, written))]):
                found = self._question(form, len(questions))
                if found:
                    rows, reach = found
                    questions.append((file, min(_NEEDED_CHOICES, len(set(rows["hash"][1:].tolist()))), reach))
                    texts.append(rows[:1])
                    choices.append(rows[1:])
                    protected.append((position, item))
        return np.array(questions, QUESTION), np.concatenate(texts), np.concatenate(choices), protected

    def _question(self, texts: Sequence[str], number: int) -> tuple[Array, int] | None:
        """The passages of a question and its choices, and the most words that may lie between them in a document.

        It gives None if they are so short that a match would be no evidence.
        """
        letters = Letters([texts[0], *(choice[-_LONGEST_QUESTION:] for choice in texts[1:])])
        weights, lettered = (np.diff(_running_sums(values)[letters.firsts]) for values in letters.weights())
        choices = np.count_nonzero(weights[1:])
        least = self.least_words * WORD
        # To be a choice says as much as a word does. A single text is no choice, and must be long.
        is_enough = weights.sum() + choices * WORD >= least if choices > 1 else choices and weights.max() >= least
        if not is_enough or not weights[0] or lettered.sum() < WORD:
            return None
        stops = letters.firsts[1:][weights > 0]
        firsts = letters.firsts[:-1][weights > 0]
        reach = stops[-1] - stops[0] + choices * _LABEL_WORDS + _LEAD_WORDS
        firsts[1:] = np.maximum(firsts[1:], stops[1:] - CHOICE_WORDS)
        return letters.passages(firsts, stops, np.array(number)), min(reach, LONGEST_REACH)

    def _figures(self, places: Array, can_match: Array, asking: list[tuple[int, Item]]) -> list[EvaluationFile]:
        is_counted = ~places["is_copy"] & np.array([any(map(str.isalnum, text)) for text in self._texts], bool)
        is_asked = np.isin(places["item"], places["item"][[position for position, item in asking if item.choices[1:]]])
        texts = np.bincount(places["file"][is_counted], minlength=len(self._files))
        too_short = np.bincount(places["file"][is_counted & ~can_match & ~is_asked], minlength=len(self._files))
        return list(map(EvaluationFile, self._files, texts.tolist(), too_short.tolist()))


def _running_sums(values: Array) -> Array:
    return np.append(0, np.cumsum(values))


def _file_keys(hashes: Array, files: Array) -> Array:
    """Keys that are equal for the same passage in the same file."""
    keys: Array = hashes + files.astype(np.uint64)
    return keys


def _held_by_many(keys: Array, holders: Array, least: Array | int) -> Array:
    """The keys that occur with at least `least` different holders, sorted. The cost is one sort of the pairs."""
    order = np.lexsort((holders, keys))
    keys = keys[order]
    holders = holders[order]
    is_new = holders != _NOBODY
    is_new[1:] &= (keys[1:] != keys[:-1]) | (holders[1:] != holders[:-1])
    least = np.broadcast_to(least, len(keys))[order[is_new]]
    del order
    keys = keys[is_new]
    lasts = np.arange(len(keys)) + least - 1
    return np.unique(keys[(lasts < len(keys)) & (keys.take(lasts, mode="clip") == keys)])


def _is_among(keys: Array, sorted_keys: Array) -> Array:
    is_among: Array = np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys, "left")
    return is_among
