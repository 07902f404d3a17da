"""Takes the document out of a record. Nothing that is not text is ever turned into text."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from pipeline.batches.texts import Document, LongText, Turn
from pipeline.config import Input
from pipeline.errors import BadRecord, DataError, did_you_mean, quote
from pipeline.json_terms import describe, listing, text_of
from pipeline.objectives import conversations

_MISSING = object()


class Fields:
    """The fields that an objective reads from one input."""

    def __init__(self, objective: str, settings: Input, split_key: str | None) -> None:
        # Each form is one way to give a document: field name by role.
        self._forms: list[dict[str, str]]
        self._split_key = split_key
        self._optional: tuple[str, ...] = ()
        if objective == "sft":
            names = [settings.messages_field] if settings.messages_field else ["messages", "conversations"]
            pair = {"prompt": str(settings.prompt_field), "completion": str(settings.completion_field)}
            chats = [{"messages": name} for name in names]
            pair_was_named = list(pair) != list(pair.values()) and not settings.messages_field
            self._forms = [pair, *chats] if pair_was_named else [*chats, pair]
            self._optional = conversations.BESIDE_MESSAGES
            self._flags = "--messages_field, or --prompt_field and --completion_field"
        elif objective == "seq2seq":
            self._forms = [{"inputs": str(settings.inputs_field), "targets": str(settings.targets_field)}]
            self._flags = "--inputs_field and --targets_field"
        else:
            self._forms = [{f"text {index}": name for index, name in enumerate(settings.text_field or ())}]
            self._flags = "--text_field"
        self._is_text = "text 0" in self._forms[0]
        self._only = self._forms[0]["text 0"] if self._is_text and len(self._forms[0]) == 1 else None

    def document(self, record: object) -> Document | None:
        """None for a null document."""
        if type(record) is dict:
            text = record.get(self._only)
            return text if type(text) is str else self._from_fields(record)
        if record is None or (self._is_text and isinstance(record, str | LongText)):
            return record
        if isinstance(record, BadRecord):
            raise record
        shown = "plain text" if isinstance(record, str | LongText) else describe(record)
        raise BadRecord(f"the record is {shown}, not an object with {self._expected()}")

    def plain_texts(self, records: Sequence[Any]) -> list[str] | None:
        """The same for a whole batch, several times faster, if it is simply one text in each record."""
        try:
            texts = list(records if type(records[0]) is str else map(operator.itemgetter(self._only), records))
        except (KeyError, TypeError, IndexError):
            return None
        return texts if self._is_text and set(map(type, texts)) == {str} else None

    def _from_fields(self, record: dict[str, Any]) -> Document | None:
        found = [{role: _lookup(record, name) for role, name in form.items()} for form in self._forms]
        present = [index for index, values in enumerate(found) if all(v is not _MISSING for v in values.values())]
        if not present:
            raise self._missing_field(record)
        # In a table of mixed forms, those that a row does not use are null.
        index = next((index for index in present if any(v is not None for v in found[index].values())), present[0])
        form, values = self._forms[index], found[index]
        if "messages" in form:
            return conversations.turns_of(values["messages"], form["messages"], record)
        texts = {role: text_of(value, f"field {quote(form[role])}") for role, value in values.items()}
        if self._is_text:
            return "\n\n".join(text for text in texts.values() if text.strip())
        if lost := next((name for name in self._optional if record.get(name) and name not in form.values()), None):
            raise BadRecord(f"field {quote(lost)} would be lost", "Put it into the prompt, or use messages")
        return [Turn(role, text) for role, text in texts.items()]

    def split_key(self, record: object) -> bytes:
        """The same for 17 in JSON and "17" in CSV."""
        name = str(self._split_key)
        value = _lookup(record, name) if isinstance(record, dict) else _MISSING
        if value is _MISSING:
            has = f"its fields are {listing(_paths(record))}" if isinstance(record, dict) else "it is plain text"
            raise BadRecord(f"the record has no field {quote(name)} for --split_key; {has}")
        if value is None or value == "" or value != value or isinstance(value, dict | list):
            raise BadRecord(f"field {quote(name)} is {describe(value)}, which --split_key cannot put on a side")
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        return value if isinstance(value, bytes) else str(value).encode("utf-8", "surrogatepass")

    def _expected(self) -> str:
        return ", or ".join(" and ".join(map(quote, form.values())) for form in self._forms)

    def _missing_field(self, record: dict[str, Any]) -> BadRecord:
        paths = list(_paths(record))
        absent = next(name for name in self._forms[0].values() if _lookup(record, name) is _MISSING)
        close = next(
            (f"Did you mean {path}? " for path in paths if _plain(path) == absent), did_you_mean(absent, paths)
        )
        if self._is_text and {"messages", "conversations", "completion"} & record.keys():
            close += "For conversations, or prompts and completions, pass --objective sft. "
        return BadRecord(
            f"the record has no field {quote(absent) if len(self._forms) == 1 else self._expected()}; "
            f"its fields are {listing(paths)}",
            f"{close}Name the right one with {self._flags}",
        )

    @property
    def names(self) -> list[str]:
        """Every field that may be read."""
        names = [name for form in self._forms for name in form.values()]
        return [*names, *self._optional, *([self._split_key] if self._split_key else [])]

    def are_among(self, columns: Sequence[str]) -> bool:
        return any(all(_matching(name, columns)[1] for name in form.values()) for form in self._forms)

    def columns(self, file_name: str, columns: Sequence[str]) -> dict[str, str]:
        """A table's columns that are needed, each by the key that a record should give it."""
        if not self.are_among(columns):
            raise self.missing_column(file_name, columns)
        if self._split_key and not _matching(self._split_key, columns)[1]:
            raise DataError(
                f"{file_name} has no column {quote(self._split_key)}; its columns are {listing(columns)}",
                "Name the right one with --split_key.",
            )
        chosen: dict[str, str] = {}
        for key, matching in (_matching(name, columns) for name in self.names):
            if len(matching) > 1:
                raise DataError(f"{file_name} has several columns named {quote(key)}", "Rename all but one.")
            if matching:
                chosen[key] = matching[0]
        return chosen

    def missing_column(self, file_name: str, columns: Sequence[str]) -> DataError:
        return DataError(
            f"{file_name} has no column {self._expected()}; its columns are {listing(columns)}",
            f"Name the right one with {self._flags}. A table needs a header row.",
        )


def _plain(column: str) -> str:
    return " ".join(column.split()).strip('"').casefold()


def _matching(name: str, columns: Sequence[str]) -> tuple[str, list[str]]:
    """A header may differ in case and spaces. A dotted name may lie inside a nested column."""
    for key in (name, name.partition(".")[0]):
        exact = [column for column in columns if column == key]
        if matching := exact or [column for column in columns if _plain(column) == _plain(key)]:
            return key, matching
    return name, []


def _lookup(record: Any, name: str) -> Any:
    if name in record:
        return record[name]
    for key in name.split("."):
        if record is None:
            return None
        if not isinstance(record, dict) or key not in record:
            return _MISSING
        record = record[key]
    return record


def _paths(record: dict[str, Any], depth: int = 0) -> Iterable[str]:
    for key, value in record.items():
        yield key
        if isinstance(value, dict) and depth < 2:
            yield from (f"{key}.{path}" for path in _paths(value, depth + 1))
