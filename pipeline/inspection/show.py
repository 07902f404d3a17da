"""`show`: draws the records of a dataset or of bare files, as lines for a terminal or as JSON."""

import base64
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from pipeline.common.documents import dtype_of
from pipeline.common.errors import DataError, SettingsError, plural, printable, quote
from pipeline.common.ragged import Array
from pipeline.common.values import listing
from pipeline.datasets.containers.example import MalformedRecord
from pipeline.datasets.containers.framing import CorruptRecord
from pipeline.datasets.containers.shard_reader import Record
from pipeline.datasets.manifest import Dataset
from pipeline.datasets.random_access import record_number, split_of
from pipeline.inspection.bare_files import (
    GET_AGAIN,
    BareFiles,
    BareRecord,
    chosen_records,
    features_of,
    holds_token_ids,
)
from pipeline.inspection.decoding import Decoded, FeatureDecoder, Passage, Piece, RecordDecoder, RecordKind
from pipeline.inspection.model_tokenizer import match_tokenizer
from pipeline.inspection.trace import Provenance, Traced, document_lines, one_copy
from pipeline.tokenization.prepare import PreparedTokenizer

# Escapes the brackets of our marks, so that no text can pass for a mark.
_OUR_BRACKETS = {ord(bracket): ascii(bracket)[1:-1] for bracket in "⟦⟧"}
_NUMBERS_SHOWN = 64
_BYTES_SHOWN = 32


def shown(
    target: Dataset | BareFiles,
    split: str | None,
    first: int,
    count: int,
    as_json: bool,
    model: PreparedTokenizer | None = None,
    token_features: Sequence[str] = (),
) -> Iterator[str]:
    """The text of each of `count` records.

    Args:
        split: Of a dataset; by default train.
        first: The first record's number. A negative one counts from the end.
        model: The tokenizer that decodes bare files. A dataset has its own, which this must match.
        token_features: The features of bare files that hold ids. By default their names and lengths tell.
    """
    if isinstance(target, BareFiles):
        if split:
            raise SettingsError(
                "--split is for a dataset, and these are bare files", "Name that split's files instead."
            )
        bare_decoder = _BareDecoder(model, token_features) if model else None
        for record in chosen_records(target, first, count):
            yield _bare_json(record, bare_decoder) if as_json else "\n".join(_bare_lines(record, bare_decoder))
        return
    if model:
        match_tokenizer(target, model)
    split = split or "train"
    first = record_number(target, split, first)
    total = split_of(target, split).records
    decoder = RecordDecoder(target)
    for decoded in decoder.records(split, first, count):
        yield _json(decoded) if as_json else "\n".join(_lines(decoded, total, decoder.kind))


def shown_document(
    dataset: Dataset | BareFiles, name: str, as_json: bool, model: PreparedTokenizer | None = None
) -> Iterator[str]:
    """What became of each document with this id, and its tokens as they were written. A repeated one is shown once."""
    if isinstance(dataset, BareFiles):
        raise SettingsError("--id is for a dataset, and these are bare files", "Give the dataset's folder.")
    if model:
        match_tokenizer(dataset, model)
    decoder = RecordDecoder(dataset)
    unit = "character" if dataset.manifest.holds_text else "token"
    for document, group in itertools.groupby(Provenance(dataset).with_id(name), lambda entry: entry.document):
        traced = list(group)
        places = one_copy(dataset, traced)
        if not as_json:
            yield from document_lines(traced)
        passages, note = decoder.document(places) if places else ({}, None)
        if as_json:
            ids = {name: [token for piece in own.pieces for token in piece.ids] for name, own in passages.items()}
            members = {"status": traced[0].status, "features": {} if dataset.manifest.holds_text else ids}
            sources = [entry.as_dict() for entry in traced]
            yield json.dumps(asdict(document) | members | _json_passages(passages) | {"sources": sources})
        else:
            yield "\n".join([*_passage_lines(passages, unit), *([printable(note)] if note else []), ""])


def _json_passages(passages: Mapping[str, Passage]) -> dict[str, object]:
    return {
        "text": {name: "".join(piece.text for piece in passage.pieces) for name, passage in passages.items()},
        "pieces": {name: list(map(asdict, passage.pieces)) for name, passage in passages.items()},
    }


def _json(record: Decoded) -> str:
    stored = record.stored
    members = {
        "split": record.split,
        **_json_members(record.number, stored.shard.path, stored.number, stored.offset, stored.features),
        **_json_passages(record.passages),
    }
    if record.documents:
        members["sources"] = [traced.as_dict() for traced in record.documents]
    return json.dumps(members)


def _json_members(
    number: int, path: str, number_in_file: int, offset: int | None, features: Mapping[str, Array | None]
) -> dict[str, object]:
    """What the JSON of every record holds: its place and its features."""
    return {
        "record": number,
        "shard": path,
        "record_in_shard": number_in_file,
        "offset": offset,
        "features": {name: None if values is None else _json_values(values) for name, values in features.items()},
    }


def _json_values(values: Array) -> list[object]:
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


def _lines(record: Decoded, total: int, kind: RecordKind) -> Iterator[str]:
    stored = record.stored
    byte = "" if stored.offset is None else f", byte {stored.offset}"
    yield printable(
        f"record {record.number} of {total:,} in {record.split} ({stored.shard.path}, record {stored.number}{byte})"
    )
    yield from _content_lines(record.passages, record.note, record.documents, kind)


def sample_lines(decoder: FeatureDecoder, records: Mapping[int, Record], total: int) -> Iterator[str]:
    """The lines of a dry run's records, which are given by their numbers among the `total` of its sample."""
    for number, record in records.items():
        yield f"record {number} of {total:,} in the sample"
        yield from _content_lines(*decoder.decode(record), [], decoder.kind)


def _content_lines(
    passages: Mapping[str, Passage], note: str | None, documents: Sequence[Traced], kind: RecordKind
) -> Iterator[str]:
    yield from _passage_lines(passages, "character" if kind.holds_text else "token")
    if documents:
        yield "sources:"
        yield from (f"  {traced.positions}: {traced.document}" for traced in documents)
    if note:
        yield printable(note)
    if kind.display.loss_covers:
        yield f"loss: {kind.display.loss_covers}"
    yield ""


def _passage_lines(passages: Mapping[str, Passage], unit: str) -> Iterator[str]:
    for name, passage in passages.items():
        padding = f" and {passage.padding:,} of padding" if passage.padding else ""
        yield printable(f"{name}: {plural(passage.tokens, unit)}{padding}")
        yield from _indented(_marked(passage).removesuffix("\n"))


def _indented(text: str) -> list[str]:
    return [f"  {printable(line)}" for line in text.split("\n")]


def _marked(passage: Passage) -> str:
    """A passage's text, with marks around what the loss covers and at the ends of documents."""
    texts = []
    in_loss = False
    for piece in passage.pieces:
        if piece.in_loss != in_loss:
            texts.append("⟦loss⟧" if piece.in_loss else "⟦/loss⟧")
        texts.append(_piece(piece))
        in_loss = piece.in_loss and not piece.ends_document
        if piece.ends_document:
            texts.append(f"{'⟦/loss⟧' if piece.in_loss else ''}⟦end of document⟧\n")
    return "".join(texts) + ("⟦/loss⟧" if in_loss else "")


def _piece(piece: Piece) -> str:
    text = piece.text.translate(_OUR_BRACKETS)
    if piece.kind == "padding":
        return f"⟦padding × {len(piece.ids):,}⟧"
    if piece.original is not None:
        original = piece.original.translate(_OUR_BRACKETS)
        space = " " if original.startswith(" ") else ""
        return f"{space}⟦{printable(text.removeprefix(' '))} → {printable(original.removeprefix(' '))}⟧"
    text = text if piece.kind == "text" else f"⟦{text}⟧"
    before = "".join(map(_mark, piece.opens if piece.tag is None else [f"{piece.tag}:"]))
    after = "".join(_mark(f"/{name}") for name in piece.closes)
    space = " " if text.startswith(" ") else ""
    return f"{space}{before}{text.removeprefix(' ')}{after}"


def _mark(name: str) -> str:
    return f"⟦{printable(name.translate(_OUR_BRACKETS))}⟧"


class _BareDecoder:
    """Decodes those features of bare files that hold token ids. `chosen` are those that --feature names."""

    def __init__(self, tokenizer: PreparedTokenizer, chosen: Sequence[str]) -> None:
        self._decode = tokenizer.tokenizer.decode
        self._names = tokenizer.tokens
        self._special = set(tokenizer.info.special_tokens.values())
        self._chosen = chosen

    def token_features(self, features: dict[str, Array | None]) -> dict[str, list[int]]:
        """The ids of a record, by feature."""
        integers = {name: ids for name, ids in features.items() if ids is not None and ids.dtype.kind == "i"}
        if self._chosen and integers.keys().isdisjoint(self._chosen):
            raise SettingsError(
                f"the record has no int64 feature {quote(self._chosen[0])}; those that it has are {listing(integers)}",
                "Name the right one with --feature.",
            )
        return {name: ids.tolist() for name, ids in integers.items() if holds_token_ids(name, len(ids), self._chosen)}

    def text(self, ids: list[int], with_marks: bool) -> str:
        """The text of the ids. Marks set special tokens apart, and shorten a run of one, such as padding."""
        texts = []
        for is_text, run in itertools.groupby(ids, self._is_text):
            if is_text:
                text = self._decode(list(run))
                texts.append(text.translate(_OUR_BRACKETS) if with_marks else text)
                continue
            for token_id, copies in itertools.groupby(run):
                name = self._names.get(token_id, f"<id {token_id}>")
                count = len(list(copies))
                texts.append(f"⟦{name}{f' × {count:,}' if count > 1 else ''}⟧" if with_marks else name * count)
        return "".join(texts)

    def _is_text(self, token_id: int) -> bool:
        return token_id in self._names and token_id not in self._special


def _bare_features(record: BareRecord) -> dict[str, Array | None]:
    try:
        features = features_of(record.frame)
    except CorruptRecord as corrupt:
        raise DataError(f"{record.location}: {corrupt.what}", GET_AGAIN) from corrupt
    except MalformedRecord as error:
        fix = "Only Examples can be shown. verify still checks such a file."
        raise DataError(f"{record.location}: {error.what}", fix) from error
    return {name: features[name] for name in sorted(features)}


def _bare_json(record: BareRecord, decoder: _BareDecoder | None) -> str:
    features = _bare_features(record)
    members = _json_members(record.number, record.file.name, record.number_in_file, record.frame.offset, features)
    if decoder:
        token_features = decoder.token_features(features)
        members["text"] = {name: decoder.text(ids, with_marks=False) for name, ids in token_features.items()}
    return json.dumps(members)


def _bare_lines(record: BareRecord, decoder: _BareDecoder | None) -> Iterator[str]:
    features = _bare_features(record)
    token_features = decoder.token_features(features) if decoder else {}
    yield f"record {record.number} ({record.location})"
    for name, values in features.items():
        if values is None:
            yield printable(f"{name}: null")
            continue
        if decoder and name in token_features:
            yield printable(f"{name}: {plural(len(values), 'token')}")
            texts = [decoder.text(token_features[name], with_marks=True)]
        else:
            yield printable(f"{name}: {dtype_of(values)}, {plural(len(values), 'value')}")
            texts = list(map(_bytes_text, values)) if values.dtype.kind == "O" else [_numbers_text(values)]
        yield from (line for text in texts if text for line in _indented(text))
    yield ""


def _bytes_text(value: bytes) -> str:
    try:
        return value.decode().translate(_OUR_BRACKETS)
    except UnicodeDecodeError:
        more = "…" if len(value) > _BYTES_SHOWN else ""
        return f"⟦{plural(len(value), 'byte')}, not UTF-8: {value[:_BYTES_SHOWN].hex()}{more}⟧"


def _numbers_text(values: Array) -> str:
    more = f" ⟦{len(values) - _NUMBERS_SHOWN:,} more: --json has all⟧" if len(values) > _NUMBERS_SHOWN else ""
    return " ".join(map(str, values[:_NUMBERS_SHOWN])) + more
