"""Takes the document, its id and its other fields out of a record. Nothing that is not text is turned into text.

A field's name may be dotted: `meta.url` is a nested field, and `answers.0` is the first item of a list.
"""

import itertools
import json
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

from pipeline.common.errors import BadRecord, did_you_mean, quote
from pipeline.common.texts import Document, LongText
from pipeline.common.values import as_list, describe, listing
from pipeline.config import Config, Input
from pipeline.config.steps import split_field_entry
from pipeline.config.values import unescaped
from pipeline.objectives import OBJECTIVES
from pipeline.objectives.layouts import FieldTypes, RecordLayout

_MISSING = object()
_POSITION = re.compile(r"[0-9]{1,9}")
IF_CONLL = "If the file has a word and its tags on each line, pass --input_format conll"
_IF_TABLE = "If the file is a table, name its kind, as in --input_format tsv"
_NOT_TEXT_ROLES = ("label", "messages")
_ANSWER_ROLES = ("targets", "completion", "output", "chosen", "rejected")  # a list in these usually holds alternatives
_SENTENCE_ENDS = tuple(".!?。！？，；")
_LEAST_WORDS = 3
_LONGEST_MEAN_WORD = 12  # in characters; paragraphs in a script without spaces are longer


class Fields:
    """The fields that a job reads from one input's records.

    Args:
        config: The job. Its objective gives the layouts, which are the ways in which a record can hold a document.
        settings: The input, with every setting resolved.
        step_fields: The fields that the input's steps read, where a record has them. None stands for all.
    """

    def __init__(self, config: Config, settings: Input, step_fields: Sequence[str] | None = ()) -> None:
        self.layouts = OBJECTIVES[config.objective].layouts(cast(Config, settings))  # no setting is left as None
        self.has_layout = True  # see `without_layout`
        self.reads_all = step_fields is None  # whether every column of a table is needed
        self.kept = tuple(dict.fromkeys(config.keep_fields))
        self.label_field = self.layouts[0].fields.get("label")
        self.has_questions = config.objective == "question_answering"  # which a JSON file may nest, as SQuAD does
        self.split_key_field = config.split_key
        self.set_by_steps: set[str] = set()  # fields that a table need not have
        self.templated = {split_field_entry(entry)[0] for entry in settings.field or ()}  # which --field sets
        self.needed_by_templates: list[str] = []  # fields that a table must have
        self.lists = {name for layout in self.layouts for name in layout.lists}  # the fields known to hold lists
        self.joiner = None if settings.join_lists_with is None else unescaped(settings.join_lists_with)
        self._step_fields = step_fields or ()
        self._id_field = settings.id_field

        # For the fast paths.
        self._is_text = self.layouts[0].is_plain_text
        names = list(self.layouts[0].fields.values())
        self._text_field = names[0] if self._is_text and len(names) == 1 else None

        # For messages.
        self.flags = ", or ".join(dict.fromkeys(layout.flags for layout in self.layouts))
        self.is_tagging = config.objective == "token_classification"
        self.advises_objectives = True  # False for train-tokenizer, which has no objective's flags
        self.columns_seen: dict[str, None] = {}  # of the tables read so far
        self._records_field = settings.records_field

    @classmethod
    def without_layout(cls, config: Config, settings: Input) -> Self:
        """For a caller that finds the texts in whole records by itself, as in evaluation files.

        Every column is read, no file is refused for its fields, and CSV and TSV files come as unparsed text.
        """
        fields = cls(config, settings, step_fields=None)
        fields.has_layout = False
        return fields

    def with_types(self, types: FieldTypes) -> Self:
        """Notes whether the label and the kept fields are lists, as planning found."""
        self.lists |= {name for name, kept in types.kept.items() if kept.is_list}
        if self.label_field and types.label.is_list:
            self.lists.add(self.label_field)
        return self

    @property
    def names(self) -> list[str]:
        """Every field that may be read."""
        names = [name for layout in self.layouts for name in (*layout.fields.values(), *layout.optional)]
        names += [*self._step_fields, *self.kept]
        return list(dict.fromkeys([*names, *filter(None, [self.split_key_field, self._id_field])]))

    @property
    def expected(self) -> str:
        """The fields that a record must have, quoted for a message."""
        offered = [layout for layout in self.layouts if layout.is_offered]
        return ", or ".join(" and ".join(map(quote, layout.fields.values())) for layout in offered)

    def document(self, record: object) -> Document | None:
        """The document that a record holds, or None for a null one. Raises `BadRecord`."""
        if type(record) is dict:
            text = record.get(self._text_field)
            return text if type(text) is str else self._from_fields(record)
        if record is None or (self._is_text and isinstance(record, str | LongText)):
            return record
        if isinstance(record, BadRecord):
            raise record
        shown = "plain text" if isinstance(record, str | LongText) else describe(record)
        reason = f"the record is not an object with {self.expected}"
        if isinstance(record, str | LongText):
            raise BadRecord(reason, f"{IF_CONLL if self.is_tagging else _IF_TABLE}. Otherwise fix the record", shown)
        raise BadRecord(reason, found=shown)

    def plain_texts(self, records: Sequence[Any]) -> list[str] | None:
        """The documents of a whole batch, if each record simply holds one text. It is much faster than `document`."""
        try:
            texts = list(records if type(records[0]) is str else map(operator.itemgetter(self._text_field), records))
        except (KeyError, TypeError, IndexError):
            return None
        return texts if self._is_text and set(map(type, texts)) == {str} else None

    def value(self, record: object, name: str) -> object:
        """The value of a field, or None if the record lacks it."""
        return value_of(record, name)

    def label(self, record: object) -> object:
        return self.value(record, self.label_field) if self.label_field else None

    def kept_values(self, record: object) -> list[object]:
        """The values of the fields --keep_fields. Raises `BadRecord` if one is missing."""
        values = [_lookup(record, name) if isinstance(record, dict) else _MISSING for name in self.kept]
        for name, value in zip(self.kept, values, strict=True):
            if value is _MISSING:
                paths = list({*field_paths(record), *self.columns_seen} if isinstance(record, dict) else ())
                template = f'{name}={{{{ {name}|default("") }}}}'
                filling = f", fill it with --field '{template}'" if name.isidentifier() else ""
                raise BadRecord(
                    f"the record has no field {quote(name)} for --keep_fields",
                    f"{did_you_mean(name, paths)}Name a field that every record has{filling}",
                    found=f"the fields {listing(sorted(paths))}" if paths else "plain text",
                )
        return values

    def split_key(self, record: object) -> bytes:
        """The value of the field --split_key, spelled alike for 17 in JSON and "17" in CSV."""
        name = str(self.split_key_field)
        value = _lookup(record, name) if isinstance(record, dict) else _MISSING
        if value is _MISSING:
            found = f"the fields {listing(field_paths(record))}" if isinstance(record, dict) else "plain text"
            raise BadRecord(f"the record has no field {quote(name)} for --split_key", found=found)
        if value is None or value == "" or value != value or isinstance(value, dict | list):
            raise BadRecord(
                f"field {quote(name)} holds nothing that --split_key can put on a side", found=describe(value)
            )
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        return value if isinstance(value, bytes) else str(value).encode("utf-8", "surrogatepass")

    def ids(self, records: Sequence[object]) -> list[str | None]:
        """Each record's value of the field --id_field as text, or None where it has none."""
        name = self._id_field
        if not name:
            return [None] * len(records)
        values = (_lookup(record, name) if isinstance(record, dict) else None for record in records)
        return [value if type(value) is str else _id_text(value) for value in values]

    def _from_fields(self, record: dict[str, Any]) -> Document | None:
        """The document in the first layout whose fields the record has."""
        all_null = []
        for layout in self.layouts:
            values = {role: _lookup(record, name) for role, name in layout.fields.items()}
            if any(value is _MISSING for value in values.values()):
                continue
            # In a table of mixed layouts, the fields of those that a row does not have are null.
            if any(value is not None for value in values.values()):
                return self._read(layout, values, record)
            all_null.append((layout, values))
        if not all_null:
            raise self._missing_field(record)
        layout, values = all_null[0]
        return layout.read(values, record)

    def _read(self, layout: RecordLayout, values: dict[str, Any], record: dict[str, Any]) -> Document | None:
        """The document in the values of a layout's fields, which are given by role."""
        for role, value in values.items():
            if type(value) is list and role not in _NOT_TEXT_ROLES and layout.fields[role] not in layout.lists:
                values[role] = self._joined(value, layout.fields[role], is_answer=role in _ANSWER_ROLES)
        if layout.takes_id:
            values["id"] = _id_text(_lookup(record, self._id_field or "id"))
        if self.kept and layout.refusing:
            record = {key: value for key, value in record.items() if key not in layout.refusing or key not in self.kept}
        return layout.read(values, record)

    def _joined(self, items: list[Any], name: str, is_answer: bool) -> object:
        """A list of texts as one text, by --join_lists_with. Without that, refuses a list that is not paragraphs."""
        if not items or not all(isinstance(item, str) for item in items):
            return items
        if self.joiner is not None:
            return self.joiner.join(items)
        if is_answer and len(items) > 1:
            raise BadRecord(
                f"field {quote(name)} is a list of {len(items):,} texts, where the model is to write one",
                f"To take the first, name the field {name}.0. To join them, pass --join_lists_with ' ' (or '\\n\\n')",
            )
        if is_word_list(items):
            tagging = "To tag them, pass --objective token_classification. " if self.advises_objectives else ""
            raise BadRecord(
                f"field {quote(name)} is a list of single words, and each would be a paragraph",
                f"{tagging}To join them, pass --join_lists_with ' '",
            )
        return items

    def _missing_field(self, record: dict[str, Any]) -> BadRecord:
        """The error for a record that fits no layout, with a guess at what was meant."""
        paths = list(field_paths(record))
        absent = next(name for name in self.layouts[0].fields.values() if _lookup(record, name) is _MISSING)
        respelled = [path for path in paths if normalized(path) == absent]
        hint = f"Did you mean {respelled[0]}? " if respelled else did_you_mean(absent, paths)
        hint += self._wrapper_advice(record, absent)
        return BadRecord(
            f"the record has no field {quote(absent) if len(self.layouts) == 1 else self.expected}",
            f"{hint}Name the right one with {self.flags}",
            found=f"the fields {listing(paths)}",
        )

    def _wrapper_advice(self, record: dict[str, Any], absent: str) -> str:
        """Advises --records_field if the record holds a list of objects. Prefers a list that has the absent field."""
        values = {path: _lookup(record, path) for path in field_paths(record)}
        lists = {path: value[0] for path, value in values.items() if _is_list_of_objects(value)}
        if not lists:
            return ""
        fitting = (path for path, first in lists.items() if absent.removeprefix(f"{path}.") in first)
        path = next(fitting, next(iter(lists)))
        whole_path = f"{self._records_field}.{path}" if self._records_field else path
        advice = f"If this is JSON whose records are in {quote(path)}, pass --records_field {quote(whole_path)}"
        if absent.startswith(f"{path}."):
            advice += f", and call the field {quote(absent.removeprefix(f'{path}.'))}"
        return f"{advice}. "


def value_of(record: object, name: str) -> object:
    """The value of a dotted field, or None if the record lacks it."""
    value = _lookup(record, name) if isinstance(record, dict) else None
    return None if value is _MISSING else value


def keys_of(name: str) -> list[str]:
    """The keys or columns that may hold a dotted field, longest first: "a.b.c", "a.b" and "a"."""
    return list(itertools.accumulate(name.split("."), "{}.{}".format))[::-1]


def field_paths(record: dict[str, Any], depth: int = 0) -> Iterable[str]:
    """The names of a record's fields, nested ones with dots."""
    for key, value in record.items():
        yield key
        if isinstance(value, dict) and depth < 2:
            yield from (f"{key}.{path}" for path in field_paths(value, depth + 1))


def normalized(column: str) -> str:
    """A column's name without its case, its quotes and extra spaces."""
    return " ".join(column.split()).strip('"').casefold()


def is_word_list(items: list[Any]) -> bool:
    """Whether a list holds the words of a text, and not its sentences or paragraphs."""
    if len(items) < _LEAST_WORDS or not all(isinstance(item, str) and len(item.split()) <= 1 for item in items):
        return False
    sentences = sum(len(item) > 1 and item.endswith(_SENTENCE_ENDS) for item in items)
    return 2 * sentences <= len(items) and sum(map(len, items)) <= _LONGEST_MEAN_WORD * len(items)


def _lookup(record: dict[str, Any], name: str) -> Any:
    """The value of a dotted field, or `_MISSING`."""
    if name in record:
        return record[name]
    start = next((key for key in keys_of(name) if key in record), None) if "." in name else None
    if start is None:
        return _MISSING
    value = record[start]
    for key in name.removeprefix(f"{start}.").split("."):
        if value is None:
            return None
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif not isinstance(value, dict) and _POSITION.fullmatch(key):
            value = _item(value, int(key))
        else:
            return _MISSING
    return value


def _item(value: object, position: int) -> object:
    """An item of a list, or None past its end. A cell may spell the list, and a single value is a list of one."""
    spelled = as_list(value)
    items = spelled if isinstance(spelled, list) else [value]
    return items[position] if position < len(items) else None


def _id_text(value: object) -> str | None:
    """An id that is not a string, spelled alike for 17 in JSON and "17" in CSV."""
    if value is _MISSING or value is None or value != value:
        return None
    if isinstance(value, bytes):
        return value.decode() if value.isascii() and value.decode().isprintable() else value.hex()
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
