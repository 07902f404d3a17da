"""Finds the items in evaluation records and tables, and the question and choices of each.

No flag says which field is which, so the usual names decide, and where there are none, the order of the fields.
"""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipeline.readers.fields import is_word_list

# The names of fields, in lower case. Those of a question are in order of preference.
_QUESTION_NAMES = ("question", "stem", "query", "q", "problem", "user", "human", "input", "goal", "ctx", "prompt")
_CHOICE_NAME = re.compile(r".*(choice|option|ending|distractor|candidate|target_scores|_targets).*|(op)?[a-j]|sol\d")
_PASSAGE_NAME = re.compile(r".*(passage|context|article|story|paragraph|document|premise|background|scenario).*")
_ANSWER_NAME = re.compile(r".*(answer|solution|output|target|response|completion|assistant|gpt).*")
_LABEL_NAME = re.compile(r"(.*_)?(id|idx|index|label|labels|type|role|from)")
_SYSTEM_NAME = re.compile(r"system.*|developer|instructions?")

_LABEL = r"[(\[]?(?:[A-Ja-j] ?[)\].:、．]|\d[)\]]|\d\.\s)"  # as in "A.", "(b)" or "3)"
_FIRST_LABEL = re.compile(rf"^\s*{_LABEL}")
_CHOICE_BREAK = re.compile(rf"(?:^|\s){_LABEL}|[\n|;]")
_LABELLED_LINE = re.compile(rf"\n[ \t]*{_LABEL}")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_MOST_CHOICES = 26
_MOST_UNNAMED_CHOICES = 5  # a longer list of single words is a sentence

_SEPARATORS = "\t;,|:~^\x1f\x01"
_SAMPLED_CHARACTERS = 1 << 16
_MOST_TITLE_ROWS = 50
_LONGEST_NAME = 40


class Item(NamedTuple):
    """One evaluation item."""

    texts: Sequence[str]
    identity: int  # equal for copies of an item, whatever their ids and answers
    passages: Sequence[str] = ()  # those of the texts that questions are asked about
    question: str = ""
    choices: Sequence[str] = ()  # or, if it has none, its other texts


class _Field(NamedTuple):
    """A string or a number of a record."""

    name: str
    text: str
    is_choice: bool = False
    is_number: bool = False


def items_of_record(record: object) -> list[Item]:
    """A record as an item, and the items that it holds."""
    items: list[Item] = []
    pending = [record]
    while pending:
        items.append(_item(list(_fields(pending.pop(), "", False, pending))))
    return [item for item in items if item.texts]


def _fields(value: object, name: str, is_choice: bool, inner_records: list[object]) -> Iterator[_Field]:
    """The fields of a value. The objects in it that are items of their own go to `inner_records`."""
    if isinstance(value, str | int | float):
        yield _Field(name, str(value), is_choice, is_number=not isinstance(value, str))
    elif isinstance(value, list | tuple):
        if not is_choice and len(value) > _MOST_UNNAMED_CHOICES and is_word_list(list(value)):
            value = [" ".join(value)]
        for element in value:
            yield from _fields(element, name, is_choice, inner_records)
    elif isinstance(value, dict) and name and not is_choice and name not in _QUESTION_NAMES and _is_item(value):
        inner_records.append(value)
    elif isinstance(value, dict):
        role = value.get("role") or value.get("from")
        for key, inner in value.items():
            own_name = _plain(role if role and key in ("content", "value") else key)
            if is_choice and isinstance(inner, int | float) and not _is_known(own_name):  # a choice and its score
                yield _Field(name, str(key), is_choice)
            else:
                is_inner_choice = is_choice or bool(_CHOICE_NAME.fullmatch(own_name))
                yield from _fields(inner, own_name, is_inner_choice, inner_records)


def _is_item(value: dict[Any, Any]) -> bool:
    return any(_plain(key) in (*_QUESTION_NAMES, "messages", "conversations", "qas", "questions") for key in value)


def _plain(name: object) -> str:
    return str(name).strip().lower()


def _is_known(name: str) -> bool:
    patterns = (_CHOICE_NAME, _PASSAGE_NAME, _ANSWER_NAME, _LABEL_NAME)
    return name in (*_QUESTION_NAMES, "text") or any(pattern.fullmatch(name) for pattern in patterns)


def _item(fields: list[_Field]) -> Item:
    fields = [field for field in fields if field.text.strip()]
    texts = [field.text for field in fields if not field.is_number]
    passages = [field.text for field in fields if _PASSAGE_NAME.fullmatch(field.name)]
    fields = [field for field in fields if not _LABEL_NAME.fullmatch(field.name)]
    if not fields:
        return Item(texts, hash(tuple(texts)))
    position = max(range(len(fields)), key=lambda position: _question_rank(fields[position]))
    question, choices = _question_and_choices(fields, position)
    telling = {
        field.text
        for field in fields
        if field.is_choice or (_is_phrase(field.text) and not _ANSWER_NAME.fullmatch(field.name))
    }
    return Item(texts, hash(frozenset({question, *telling})), passages, question, choices)


def _is_phrase(text: str) -> bool:
    """Whether a text is more than an id or a category."""
    return " " in text.strip() or not text.isascii()


def _question_rank(field: _Field) -> tuple[int, ...]:
    """A sort key for how likely a field is to be its item's question."""
    is_other = field.is_choice or field.is_number or _SYSTEM_NAME.fullmatch(field.name)
    name = "question" if "question" in field.name and _is_phrase(field.text) else field.name
    by_name = _QUESTION_NAMES[::-1].index(name) if name in _QUESTION_NAMES else -1
    asks = field.text.rstrip().endswith(("?", "？", "؟", ":", "：")) or "__" in field.text
    return not is_other, by_name, not _is_known(name) or name == "text", asks, _is_phrase(field.text)


def _question_and_choices(fields: list[_Field], position: int) -> tuple[str, list[str]]:
    question = fields[position].text
    others = fields[:position] + fields[position + 1 :]
    choices = [field.text for field in others if field.is_choice]
    stem, *listed = _LABELLED_LINE.split(question)
    if len(choices) == 1 and choices[0].startswith(("[", "{")):  # a list, printed into one cell
        choices = ["".join(groups) for groups in _QUOTED.findall(choices[0])] or choices[0].split(",")
    elif len(choices) == 1:
        choices = _CHOICE_BREAK.split(choices[0])
    elif not choices and len(listed) > 1:
        question = stem
        choices = [choice.strip().partition("\n")[0] for choice in listed]
    elif not choices:
        later = [field.text for field in fields[position + 1 :]]
        if len(later) > 2 and len(later[-1].strip()) == 1:  # the answer's key
            later.pop()
        choices = later if len(later) > 1 else [field.text for field in others]
    unlabelled = {_FIRST_LABEL.sub("", choice).strip() for choice in choices[:_MOST_CHOICES]}
    # A single letter cannot be told from a label.
    return question, sorted(choice for choice in unlabelled if not re.fullmatch("[A-Ja-j]?", choice))


def items_of_table(text: str) -> list[Item]:
    """The items of a table with any separator. It may have a header, and titles or comments above its rows."""
    declared = re.search(r'^"?sep=([^"\n])"?[,;\t]*$', text[:_SAMPLED_CHARACTERS], re.MULTILINE | re.IGNORECASE)
    text = text[declared.end() :] if declared else text
    text = re.sub(r"\A(?:(?:(?:#[ #!]|//)[^?\n]*)?\n)+", "", text)
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))  # the limit is the process's
    sample = text[:_SAMPLED_CHARACTERS]
    separator = declared[1] if declared else max(_SEPARATORS, key=lambda separator: _fit(sample, separator))
    rows = _rows(text, separator)
    width = _usual_width(rows)
    header = _header_position(rows)
    names = [] if header is None else list(map(_plain, rows[header]))
    items = []
    for row in rows[_count_titles(rows, width) if header is None else header + 1 :]:
        columns = names if len(names) == len(row) else [""] * len(row)
        cells = zip(columns, row, strict=True)
        item = _item([_Field(name, cell, bool(_CHOICE_NAME.fullmatch(name))) for name, cell in cells])
        if len(row) > 1 and (len(row) > (len(names) or width) or _may_be_prose(row)):
            item = item._replace(texts=[*item.texts, " ".join(row)])
        items.append(item)
    return items


def _rows(text: str, separator: str) -> list[list[str]]:
    """The rows that are not blank. Quotes that do not pair up are text."""

    def read(**dialect: Any) -> list[list[str]]:
        lines = io.StringIO(text.replace(f'{separator} "', f'{separator}"'))
        return [row for row in csv.reader(lines, delimiter=separator, **dialect) if "".join(row).strip()]

    with contextlib.suppress(csv.Error):
        return read(strict=True)
    return read(quoting=csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL)


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _fit(sample: str, separator: str) -> tuple[bool, float]:
    """A sort key for how well a separator suits a table: whether it gives a header, then how many cells it cuts."""
    rows = _rows(sample, separator) if separator in sample else []
    header = _header_position(rows)
    width = _usual_width([row for row in rows if len(row) > 1])
    later_cells = [cell for row in rows if len(row) == width for cell in row[1:]]
    # Punctuation has a space after it, and a separator seldom has.
    cuts = sum(0.1 if cell.startswith(" ") else 1 for cell in later_cells)
    return header is not None and len(rows[header]) > 1, cuts


def _header_position(rows: list[list[str]]) -> int | None:
    """The position of a table's header, or None. It is the first row of known names with only titles above it."""
    widest = 0
    for position, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        names = [name for name in map(_plain, row) if name]
        known = sum(_is_known(name) and len(name) > 1 and name.isidentifier() for name in names)
        are_names = all(len(name) <= _LONGEST_NAME and len(name.split()) <= 3 and "?" not in name for name in names)
        if (
            are_names
            and known >= min(2, len(names) - 1)
            and known
            and (len(names) > widest or (known > 1 and widest == 2))
        ):
            return position
        widest = max(widest, len(names))
    return None


def _count_titles(rows: list[list[str]], width: int) -> int:
    """The number of title rows above a table. A title has fewer cells than an item, and no question mark."""
    is_title = (len(row) < min(width, 3) and "?" not in "".join(row) for row in rows)
    count = next((position for position, is_so in enumerate(is_title) if not is_so), 0)
    return 0 if rows and _may_be_prose(rows[count]) else count


def _may_be_prose(row: list[str]) -> bool:
    """Whether the separators in a row may be the punctuation of one text."""
    return any(cell.startswith(" ") for cell in row[1:])
