"""Draws the records of bare files as lines for a terminal, or as JSON."""

import itertools
import json
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.common.documents import dtype_of
from pipeline.common.errors import DataError, SettingsError, plural, printable, quote
from pipeline.common.ragged import Array
from pipeline.common.values import listing
from pipeline.datasets.containers.framing import CorruptRecord
from pipeline.inspection.bare_files import (
    GET_AGAIN,
    BareFile,
    BareFiles,
    damage_explained,
    features_of,
    holds_token_ids,
)
from pipeline.inspection.show import OUR_BRACKETS, json_values
from pipeline.readers.tfrecord_files import Frame
from pipeline.tokenization.prepare import PreparedTokenizer

_NUMBERS_SHOWN = 64
_BYTES_SHOWN = 32


class _Record(NamedTuple):
    """A record that is not parsed yet, and where it is."""

    number: int  # over all the files
    file: BareFile
    number_in_file: int
    frame: Frame


class Decoder:
    """Decodes the features that hold token ids."""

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
        parts = []
        for is_text, run in itertools.groupby(ids, self._is_text):
            if is_text:
                text = self._decode(list(run))
                parts.append(text.translate(OUR_BRACKETS) if with_marks else text)
                continue
            for token_id, copies in itertools.groupby(run):
                name = self._names.get(token_id, f"<id {token_id}>")
                count = len(list(copies))
                parts.append(f"⟦{name}{f' × {count:,}' if count > 1 else ''}⟧" if with_marks else name * count)
        return "".join(parts)

    def _is_text(self, token_id: int) -> bool:
        return token_id in self._names and token_id not in self._special


def shown_files(bare: BareFiles, first: int, count: int, as_json: bool, decoder: Decoder | None) -> Iterator[str]:
    """Each record's text. A negative `first` counts from the end."""
    with damage_explained():
        for record in _chosen_records(bare, first, count):
            features = _features(record)
            yield _json(record, features, decoder) if as_json else "\n".join(_lines(record, features, decoder))


def _records(bare: BareFiles) -> Iterator[_Record]:
    numbers = itertools.count()
    for info in bare.files:
        file = BareFile(info.path)
        for number_in_file, frame in enumerate(file.frames()):
            yield _Record(next(numbers), file, number_in_file, frame)


def _chosen_records(bare: BareFiles, first: int, count: int) -> Iterator[_Record]:
    start = first if first >= 0 else _total(bare) + first
    records = itertools.islice(_records(bare), start, start + count) if start >= 0 else iter(())
    record = next(records, None)
    if record is None:
        total = _total(bare)
        raise SettingsError(
            f"there is no record {first}: there {'is' if total == 1 else 'are'} {plural(total, 'record')}",
            f"Give a --record from 0 to {total - 1}." if total else "Give a file that is not empty.",
        )
    yield record
    yield from records


def _total(bare: BareFiles) -> int:
    last = deque(_records(bare), maxlen=1)
    return last[0].number + 1 if last else 0


def _features(record: _Record) -> dict[str, Array | None]:
    where = record.file.location(record.number_in_file, record.frame.offset)
    try:
        features = features_of(record.frame.payload())
    except CorruptRecord as corrupt:
        raise DataError(f"{where}: {corrupt.reason}", GET_AGAIN) from corrupt
    except ValueError as error:
        raise DataError(f"{where}: {error}", "Only Examples can be shown. verify still checks such a file.") from error
    return {name: features[name] for name in sorted(features)}


def _json(record: _Record, features: dict[str, Array | None], decoder: Decoder | None) -> str:
    shown: dict[str, object] = {
        "record": record.number,
        "shard": record.file.name,
        "record_in_shard": record.number_in_file,
        "offset": record.frame.offset,
        "features": {name: None if values is None else json_values(values) for name, values in features.items()},
    }
    if decoder:
        token_features = decoder.token_features(features)
        shown["text"] = {name: decoder.text(ids, with_marks=False) for name, ids in token_features.items()}
    return json.dumps(shown)


def _lines(record: _Record, features: dict[str, Array | None], decoder: Decoder | None) -> Iterator[str]:
    token_features = decoder.token_features(features) if decoder else {}
    yield f"record {record.number} ({record.file.location(record.number_in_file, record.frame.offset)})"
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
        yield from (f"  {printable(line)}" for text in texts if text for line in text.split("\n"))
    yield ""


def _bytes_text(value: bytes) -> str:
    try:
        return value.decode().translate(OUR_BRACKETS)
    except UnicodeDecodeError:
        more = "…" if len(value) > _BYTES_SHOWN else ""
        return f"⟦{plural(len(value), 'byte')}, not UTF-8: {value[:_BYTES_SHOWN].hex()}{more}⟧"


def _numbers_text(values: Array) -> str:
    more = f" ⟦{len(values) - _NUMBERS_SHOWN:,} more: --json has all⟧" if len(values) > _NUMBERS_SHOWN else ""
    return " ".join(map(str, values[:_NUMBERS_SHOWN])) + more
