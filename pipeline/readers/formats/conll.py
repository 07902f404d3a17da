"""CoNLL and CoNLL-U: a word and its tags on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.errors import BadRecord, not_utf8, plural, quote
from pipeline.objectives.labelled.doubtful_names import SPAN_TAG
from pipeline.readers.blocks import lines
from pipeline.readers.records import InputRecords, OpenFile, Reading, batched

# As Hugging Face's copies of CoNLL-2003 and Universal Dependencies name the columns.
_CONLL_2003 = ("tokens", "pos_tags", "chunk_tags", "ner_tags")
_CONLL_U = ("ids", "tokens", "lemmas", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLL_U_ID = re.compile(r"\d+([-.]\d+)?")  # a range is a contraction of the next words, and 1.1 is an implied word
_NAMED_COMMENT = re.compile(r"# ?(\w+(?: \w+)?) = (.*)|# (id) (\S+).*")
_STARTS = ("# newdoc", "# newpar")  # comments that have as many columns as a word and its tag
_DOCUMENT_MARK = "-DOCSTART-"


class _Line(NamedTuple):
    """A line that is not blank."""

    number: int
    text: str

    @property
    def cells(self) -> list[str]:
        return [cell.strip(" ") for cell in self.text.split("\t")] if "\t" in self.text else _words_in(self.text)


def _words_in(text: str) -> list[str]:
    return [word for word in text.split(" ") if word]  # a no-break space may be a word


def read(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    """A record for each sentence, in which each column is a list."""
    return batched(file.name, "line", _sentences(file, reading))


def _sentences(file: OpenFile, reading: Reading) -> Iterator[tuple[int, object, int]]:
    """Each sentence's first line, record and size."""
    numbered = enumerate(itertools.chain.from_iterable(lines(file.utf8_blocks(reading), reading.max_bytes)), 1)
    earlier: _Line | None = None  # the last word of the sentence before
    for is_blank, group in itertools.groupby(numbered, lambda item: item[1] is not None and not item[1].strip()):
        if is_blank:
            continue
        sentence: list[_Line] = []
        size = 0
        bad: tuple[int, object] | None = None
        for number, line in group:
            size += reading.max_bytes + 1 if line is None else len(line)
            if line is None or size > reading.max_bytes:
                bad = (sentence[0].number if sentence else number, reading.too_large("the sentence"))
                break
            try:
                sentence.append(_Line(number, line.decode().removeprefix("\ufeff").rstrip("\n\t ")))
            except UnicodeDecodeError as error:
                bad = (number, not_utf8(error))
                break
        if bad:
            yield (*bad, size)
            continue
        comments, words = _comments_and_words(sentence, earlier)
        if words:
            yield (*_record(file.name, comments, words, reading), size)
            earlier = words[-1]


def _comments_and_words(sentence: list[_Line], earlier: _Line | None) -> tuple[list[_Line], list[_Line]]:
    a_word = next((line for line in reversed(sentence) if not line.text.startswith("#")), earlier)
    comments = list(itertools.takewhile(lambda line: _is_comment(line, a_word), sentence))
    return comments, [line for line in sentence[len(comments) :] if not line.text.startswith(_DOCUMENT_MARK)]


def _record(name: str, comments: list[_Line], words: list[_Line], reading: Reading) -> tuple[int, object]:
    """A sentence's line and its record, or the line that is wrong and why."""
    rows = [line.cells for line in words]
    width = max(map(len, rows))
    for line, cells in zip(words, rows, strict=True):
        if len(cells) != width:
            reason = f"the line has {plural(len(cells), 'column')}, and another line of its sentence has {width}"
            return line.number, BadRecord(reason, "Give each word all its tags, with tabs between the columns")

    record: dict[str, object] = {}
    for found in filter(None, (_NAMED_COMMENT.fullmatch(line.text) for line in comments)):
        record[found[1] or found[3]] = found[2] or found[4]
    without_id = next(
        (line for line, cells in zip(words, rows, strict=True) if not _CONLL_U_ID.fullmatch(cells[0])), None
    )
    if width == len(_CONLL_U) and without_id and ".conllu" in name.lower():
        return without_id.number, BadRecord(f"the line starts with {quote(without_id.cells[0])}, not a word's number")
    if width == len(_CONLL_U) and not without_id:
        rows = [cells for cells in rows if cells[0].isdigit()]
        columns = {key: [cells[position] for cells in rows] for position, key in enumerate(_CONLL_U)}
        columns["ner_tags"] = columns["upos"]  # the default of --tags_field
    else:
        columns = _plain_columns(rows)
        if "tokens" in reading.fields.names:
            _check_first_column(name, columns["tokens"], width, reading)
    return words[0].number, {"text": " ".join(columns["tokens"])} | record | columns


def _check_first_column(name: str, cells: list[str], width: int, reading: Reading) -> None:
    """Warns if the column that is read as the words holds their numbers or their tags."""
    if len(cells) > 2 and cells in (list(map(str, range(first, first + len(cells)))) for first in (0, 1)):
        message = f"The first column of {name} counts the words, and is read as the words themselves."
        reading.warn("numbered_conll", f"{message} Pass --words_field column_2, and --tags_field column_N.")
    elif all(map(SPAN_TAG.fullmatch, cells)) and "O" in cells and len(set(cells)) > 1:
        message = f"The first column of {name} holds tags, and is read as the words."
        reading.warn("tags_first_conll", f"{message} Pass --words_field column_{width} --tags_field column_1.")


def _is_comment(line: _Line, a_word: _Line | None) -> bool:
    """Whether a line at the start of a sentence is a comment. A word may start with # too, but has a word's columns."""
    if not line.text.startswith("#"):
        return False
    if _NAMED_COMMENT.fullmatch(line.text) or line.text in _STARTS or len(line.cells) == 1:
        return True
    if a_word is None:  # a block at the top of the file
        return "\t" not in line.text and not line.cells[0].strip("#")
    return len(line.cells) != len(a_word.cells) or ("\t" in line.text) != ("\t" in a_word.text)


def _plain_columns(rows: list[list[str]]) -> dict[str, list[str]]:
    """The words are in the first column, and the usual tags in the last."""
    columns = list(map(list, zip(*rows, strict=True)))
    named = {"tokens": columns[0]} | ({"ner_tags": columns[-1]} if len(columns) > 1 else {})
    if len(columns) == len(_CONLL_2003):
        named = dict(zip(_CONLL_2003, columns, strict=True))
    return named | {f"column_{number}": column for number, column in enumerate(columns, 1)}
