"""Draws a decoded record as lines for a terminal, or as JSON."""

import base64
import json
import math
from collections.abc import Iterator
from dataclasses import asdict

from pipeline.common.errors import plural, printable
from pipeline.common.ragged import Array
from pipeline.datasets.manifest import Dataset
from pipeline.datasets.random_access import record_number, split_of
from pipeline.inspection.decoding import Decoded, Passage, Piece, RecordDecoder

# These brackets are ours alone, so that no text can pass for a mark.
OUR_BRACKETS = {ord(bracket): ascii(bracket)[1:-1] for bracket in "⟦⟧"}


def shown(dataset: Dataset, split: str, first: int, count: int, as_json: bool) -> Iterator[str]:
    """Each record's text. A negative `first` counts from the end."""
    first = record_number(dataset, split, first)
    total = split_of(dataset, split).records
    decoder = RecordDecoder(dataset)
    for record in decoder.records(split, first, count):
        yield _json(record) if as_json else "\n".join(_lines(record, total, decoder.display.loss_covers))


def _json(record: Decoded) -> str:
    passages = record.passages.items()
    return json.dumps(
        {
            "split": record.split,
            "record": record.number,
            "shard": record.stored.shard.path,
            "record_in_shard": record.stored.number,
            "offset": record.stored.offset,
            "features": {name: json_values(values) for name, values in record.features.items()},
            "text": {name: "".join(piece.text for piece in passage.pieces) for name, passage in passages},
            "pieces": {name: list(map(asdict, passage.pieces)) for name, passage in passages},
            **({"sources": [source.as_dict() for source in record.sources]} if record.sources else {}),
        }
    )


def json_values(values: Array) -> list[object]:
    """A feature's values in strict JSON, which has no bytes, NaN or infinity."""
    plain: list[object] = values.tolist()
    return plain if values.dtype.kind == "i" else list(map(_json_value, plain))


def _json_value(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # the texts "NaN", "Infinity" and "-Infinity", as in protobuf's JSON
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value


def _lines(record: Decoded, total: int, loss_covers: str) -> Iterator[str]:
    stored = record.stored
    byte = "" if stored.offset is None else f", byte {stored.offset}"
    yield printable(
        f"record {record.number} of {total:,} in {record.split} ({stored.shard.path}, record {stored.number}{byte})"
    )
    for name, passage in record.passages.items():
        padding = f" and {passage.padding:,} of padding" if passage.padding else ""
        yield printable(f"{name}: {plural(passage.tokens, 'token')}{padding}")
        yield from (f"  {printable(line)}" for line in _marked(passage).removesuffix("\n").split("\n"))
    if record.sources:
        yield "sources:"
        yield from (f"  {source.positions}: {source.document}" for source in record.sources)
    if record.note:
        yield printable(record.note)
    yield f"loss: {loss_covers}"
    yield ""


def _marked(passage: Passage) -> str:
    """A passage's text, with marks around what the loss covers and at the ends of documents."""
    parts = []
    in_loss = False
    for piece in passage.pieces:
        if piece.in_loss != in_loss:
            parts.append("⟦loss⟧" if piece.in_loss else "⟦/loss⟧")
        parts.append(_piece(piece))
        in_loss = piece.in_loss and not piece.ends_document
        if piece.ends_document:
            parts.append(f"{'⟦/loss⟧' if piece.in_loss else ''}⟦end of document⟧\n")
    return "".join(parts) + ("⟦/loss⟧" if in_loss else "")


def _piece(piece: Piece) -> str:
    text = piece.text.translate(OUR_BRACKETS)
    if piece.kind == "padding":
        return f"⟦padding × {len(piece.ids):,}⟧"
    if piece.original is not None:
        original = piece.original.translate(OUR_BRACKETS)
        space = " " if original.startswith(" ") else ""
        return f"{space}⟦{printable(text.removeprefix(' '))} → {printable(original.removeprefix(' '))}⟧"
    text = text if piece.kind == "text" else f"⟦{text}⟧"
    if piece.tag is None:
        return text
    space = " " if text.startswith(" ") else ""
    return f"{space}⟦{printable(piece.tag.translate(OUR_BRACKETS))}:⟧{text.removeprefix(' ')}"
