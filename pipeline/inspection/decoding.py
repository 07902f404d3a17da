"""Decodes a record token by token, and says what role each token has. `show` and `report` draw the result."""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from pipeline.common.documents import Feature
from pipeline.common.errors import DataError, quote
from pipeline.common.ragged import Array
from pipeline.datasets import random_access
from pipeline.datasets.containers.shard_reader import Record, StoredRecord
from pipeline.datasets.containers.text_rows import is_list
from pipeline.datasets.manifest import RESTORE, Dataset, Manifest
from pipeline.datasets.random_access import ShardRange
from pipeline.datasets.trainers import conversion_of
from pipeline.datasets.trainers.base import Conversion
from pipeline.inspection.model_tokenizer import open_tokenizer
from pipeline.inspection.trace import Provenance, Row, Traced
from pipeline.objectives import OBJECTIVES
from pipeline.objectives.base import Display, Marks, ShownFeature
from pipeline.tokenization.prepare import PreparedTokenizer

_KEPT_ITEMS_SHOWN = 10
_LONGEST_CHARACTER = 4  # in bytes, and so in tokens


@dataclass(frozen=True)
class Piece:
    """One token; or the few that spell one character; or all of a run of padding."""

    start: int
    ids: list[int]
    text: str
    kind: Literal["text", "special", "masked", "padding"]
    in_loss: bool = False  # by a `loss_mask`
    ends_document: bool = False
    original: str | None = None  # what BERT is to predict here
    tag: str | None = None  # the label of the word or sentence that starts here
    opens: tuple[str, ...] = ()  # the names of the answers and entities that start here, the longest first
    closes: tuple[str, ...] = ()  # and of those that end here


class Passage(NamedTuple):
    """One feature of token ids; or a row's text as one piece, in which characters count as tokens."""

    tokens: int  # without the padding
    padding: int
    pieces: list[Piece]


class Decoded(NamedTuple):
    """One record, with its features of token ids decoded."""

    split: str
    number: int  # in the split
    stored: StoredRecord
    passages: dict[str, Passage]
    note: str | None  # about its other features
    documents: list[Traced]  # empty unless the dataset has a table of documents


class RecordKind(NamedTuple):
    """What it takes to decode records, as a manifest has it or a dry run knows it."""

    display: Display
    conversion: Conversion
    kept: Mapping[str, Feature]  # of --keep_fields
    labels: Sequence[str]
    separator: Sequence[int]
    settings: Mapping[str, Any]

    @property
    def holds_text(self) -> bool:
        return self.settings.get("objective") == "text"


class FeatureDecoder:
    """Decodes a record's features. Rows of text need no tokenizer."""

    def __init__(self, kind: RecordKind, tokenizer: PreparedTokenizer | None) -> None:
        self.kind = kind
        self.display = kind.display
        if tokenizer is None:
            return
        info = tokenizer.info
        self._decode = tokenizer.tokenizer.decode
        self._names = tokenizer.tokens
        self._special = set(info.special_tokens.values())
        self._sentinels = set(info.sentinels) if self.display.legend == "sentinels" else set()
        # What follows one of these starts a text, so a space that the tokenizer put before it is not the text's.
        self._openers = {info.roles[role] for role in ("bos", "eos", "cls", "sep") if role in info.roles}
        self._letter: list[int] = tokenizer.tokenizer.encode(["a"])[0].tolist()

    def decode(self, stored: Record, limit: int | None = None) -> tuple[dict[str, Passage], str | None]:
        """A record's passages, each of at most `limit` tokens, and the note about its other features."""
        conversion = self.kind.conversion
        features = conversion.restore(stored)
        counted = [name for name, feature in conversion.features.items() if feature.counted]
        passages = {conversion.names.get(name, name): self._passage(name, features, limit) for name in counted}
        if self.kind.holds_text:
            passages["text"] = _text_passage(features["text"][0].decode(), limit)
        return passages, self._note(features)

    def _note(self, features: dict[str, Array]) -> str | None:
        notes = [self.display.note(features, self.kind.labels)]
        for subject, predicate, target in self.display.relations(features, self.kind.labels):
            texts = [quote(self._decode(ids.tolist()).strip()) for ids in (subject, target)]
            notes.append(f"{predicate}({', '.join(texts)})")
        for name, feature in self.kind.kept.items():
            items = ", ".join(map(_item_text, features[name][:_KEPT_ITEMS_SHOWN]))
            more = ", …" if len(features[name]) > _KEPT_ITEMS_SHOWN else ""
            notes.append(f"{name}: [{items}{more}]" if is_list(feature) else f"{name}: {items or 'null'}")
        return "; ".join(filter(None, notes)) or None

    def token_text(self, token_id: int) -> str:
        """A token's text, as it reads in the middle of a text."""
        if self._is_special(token_id):
            return self._names.get(token_id, f"<id {token_id}>")
        text = self._text_after(self._letter, [token_id])
        return text if text.strip("\ufffd") else self._names[token_id]

    def _is_special(self, token_id: int) -> bool:
        return token_id in self._special or token_id not in self._names

    def _text_after(self, before: list[int], ids: list[int]) -> str:
        """The text of `ids` where they follow `before`, on which a decoder's spaces depend."""
        lead = self._decode(before)
        whole = self._decode([*before, *ids])
        return whole[len(lead) :] if whole.startswith(lead) else self._decode(ids)

    def _passage(self, name: str, features: dict[str, Array], limit: int | None) -> Passage:
        ids: list[int] = features[name].tolist()
        length, marks = self._marks(name, features)
        pieces = self._marked_pieces(ids[:length][:limit], marks)
        if length < len(ids):
            pieces.append(Piece(length, ids[length:], "", "padding"))
        return Passage(length, len(ids) - length, pieces)

    def _marks(self, name: str, features: dict[str, Array]) -> tuple[int, Marks]:
        """The length of a feature without its padding, and its marks."""
        padding_mask = self.kind.conversion.features[name].nonzero_unless_padding
        segment_ids = features[padding_mask] if padding_mask else None
        length = len(features[name]) if segment_ids is None else int(np.count_nonzero(segment_ids))
        around = (self.kind.separator, self.kind.settings, self.kind.labels)
        return length, self.display.marks(ShownFeature(name, features[name][:length], features, segment_ids, *around))

    def _marked_pieces(self, ids: list[int], marks: Marks) -> list[Piece]:
        ends = marks.document_ends
        originals = marks.originals
        opens: dict[int, tuple[str, ...]] = {}
        closes: dict[int, tuple[str, ...]] = {}
        for start, stop, label in sorted(marks.spans, key=lambda span: (span[0], -span[1])):
            opens[start] = (*opens.get(start, ()), label)
            closes[stop] = (label, *closes.get(stop, ()))
        pieces = []
        for piece in self._pieces(ids, ends, set(originals), {*marks.tags, *opens, *closes}):
            in_loss = marks.loss_mask is not None and bool(marks.loss_mask[piece.start])
            piece = replace(piece, in_loss=in_loss, ends_document=piece.start + len(piece.ids) in ends)
            piece = replace(piece, tag=marks.tags.get(piece.start), opens=opens.get(piece.start, ()))
            piece = replace(piece, closes=closes.get(piece.start + len(piece.ids), ()))
            if piece.start in originals:
                piece = replace(piece, kind="masked", original=self.token_text(originals[piece.start]))
            pieces.append(piece)
        return pieces

    def _pieces(self, ids: list[int], ends: set[int], masked: set[int], tagged: set[int]) -> Iterator[Piece]:
        """Cuts ids into pieces. A piece never crosses a document's end or a masked position, and a tag starts one."""
        start = 0
        before: list[int] = []
        while start < len(ids):
            token_id = ids[start]
            stop = start + 1
            if self._is_special(token_id):
                kind: Literal["masked", "special"] = "masked" if token_id in self._sentinels else "special"
                yield Piece(start, [token_id], self.token_text(token_id), kind)
                before = [] if token_id in self._openers else self._letter
            else:
                text = self._text_after(before, [token_id])
                # A token may end inside a character. Those that complete it join the piece.
                while text.endswith("\ufffd") and stop < len(ids) and stop - start < 4 * _LONGEST_CHARACTER:
                    if (
                        self._is_special(ids[stop])
                        or stop in ends
                        or stop in tagged
                        or not masked.isdisjoint((start, stop))
                    ):
                        break
                    stop += 1
                    text = self._text_after(before, ids[start:stop])
                yield Piece(start, ids[start:stop], text, "text")
                before = self._letter
            if stop in ends:
                before = []
            start = stop


class RecordDecoder(FeatureDecoder):
    """Decodes a dataset's records with its saved tokenizer."""

    def __init__(self, dataset: Dataset) -> None:
        manifest = dataset.manifest
        self._dataset = dataset
        self._table = Provenance(dataset) if manifest.provenance else None
        kind = RecordKind(
            display=display_of(manifest),
            conversion=conversion_of(manifest),
            kept={name: manifest.features[name] for name in manifest.kept_fields},
            labels=manifest.labels,
            separator=manifest.tokenizer.separator if manifest.tokenizer else (),
            settings=manifest.settings,
        )
        super().__init__(kind, open_tokenizer(dataset) if manifest.tokenizer else None)

    def records(self, split: str, start: int, count: int, limit: int | None = None) -> Iterator[Decoded]:
        """Decodes `count` records from `start` on. `limit` is the most tokens to decode of each feature."""
        dataset = self._dataset
        number = start
        for shard_range in random_access.ranges_of(random_access.split_of(dataset, split), start, start + count):
            for stored in random_access.read_range(dataset, shard_range):
                try:
                    passages, note = self.decode(stored.features, limit)
                except KeyError as error:  # a display asks for its objective's features by name
                    objective = quote(dataset.manifest.objective)
                    raise DataError(
                        f"the manifest in {dataset.folder} has the objective {objective}, and other features",
                        RESTORE,
                    ) from error
                documents = self._table.in_record(split, number) if self._table else []
                yield Decoded(split, number, stored, passages, note, documents)
                number += 1

    def document(self, places: Sequence[Row]) -> tuple[dict[str, Passage], str | None]:
        """A document's passage in each feature, from its places in order; and its record's note, if it has one record.

        The ids are joined before they are decoded, since a record may end inside a character.
        """
        records = self._restored(places[0]["split"], {place["record"] for place in places})
        note = self._note(records[places[0]["record"]]) if len(records) == 1 else None
        if self._dataset.manifest.holds_text:
            return {"text": _text_passage(records[places[0]["record"]]["text"][0].decode(), None)}, note
        passages = {}
        for name in self.kind.conversion.features:
            stored_name = self.kind.conversion.names.get(name, name)
            runs = []
            for place in places:
                record = records[place["record"]]
                if self._sentinels:
                    positions = _undivided_positions(record, self._sentinels)[name]
                    start, stop = (bisect.bisect_left(positions, place[end]) for end in ("start", "stop"))
                    runs.append((record, start, stop))
                elif place["feature"] == stored_name:
                    runs.append((record, place["start"], place["stop"]))
            if runs:
                passages[stored_name] = self._joined(name, runs)
        return passages, note

    def _restored(self, split: str, numbers: set[int]) -> dict[int, Record]:
        """Some records, with the objective's features. Each shard is read once."""
        records = {}
        first = 0
        for shard in random_access.split_of(self._dataset, split).shards:
            own = {number - first for number in numbers if first <= number < first + shard.records}
            if own:
                for stored in random_access.read_range(self._dataset, ShardRange(shard, min(own), max(own) + 1)):
                    if stored.number in own:
                        records[first + stored.number] = self.kind.conversion.restore(stored.features)
            first += shard.records
        return records

    def _joined(self, name: str, runs: Sequence[tuple[Record, int, int]]) -> Passage:
        """One passage from runs of a feature, each a record with a start and a stop."""
        ids: list[int] = []
        ends: set[int] = set()
        originals: dict[int, int] = {}
        tags: dict[int, str] = {}
        spans = []
        in_loss = []
        for record, start, stop in runs:
            _, marks = self._marks(name, record)
            shift = len(ids) - start
            originals |= {at + shift: original for at, original in marks.originals.items() if start <= at < stop}
            tags |= {position + shift: tag for position, tag in marks.tags.items() if start <= position < stop}
            spans += [(first + shift, last + shift, label) for first, last, label in marks.spans]
            in_loss.append(np.zeros(stop - start) if marks.loss_mask is None else marks.loss_mask[start:stop])
            ids += record[name][start:stop].tolist()
            ends = {len(ids)} if stop in marks.document_ends else set()
        joined = Marks(ends, np.concatenate(in_loss), originals, tags, spans)
        return Passage(len(ids), 0, self._marked_pieces(ids, joined))


def _undivided_positions(record: Record, sentinels: set[int]) -> dict[str, list[int]]:
    """Where each token of span corruption's inputs and targets was before they were divided, as provenance counts.

    A sentinel has the position of its span's first token, and the end token has none.
    """
    positions: dict[str, list[int]] = {"inputs": [], "targets": []}
    targets = record["targets"][:-1].tolist()
    starts = [at for at, token_id in enumerate(targets) if token_id in sentinels]
    span_lengths = iter((np.diff([*starts, len(targets)]) - 1).tolist())
    position = 0
    for token_id in record["inputs"][:-1].tolist():
        positions["inputs"].append(position)
        length = 1
        if token_id in sentinels:
            length = next(span_lengths, 1)
            positions["targets"] += [position, *range(position, position + length)]
        position += length
    return positions


def _text_passage(text: str, limit: int | None) -> Passage:
    return Passage(len(text), 0, [Piece(0, [], text[:limit], "text")])


def _item_text(item: object) -> str:
    return quote(item.decode("utf-8", "backslashreplace")) if isinstance(item, bytes) else str(item)


def display_of(manifest: Manifest) -> Display:
    """How to show a dataset's records. An objective that this release does not know is shown without marks."""
    objective = OBJECTIVES.get(manifest.objective)
    return objective.display if objective else Display(manifest.objective, "")
