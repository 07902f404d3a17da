"""CoNLL and CoNLL-U: a word and its tags on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from pipeline.common.errors import BadRecord, DataError, not_utf8, plural, quote
from pipeline.objectives.labelled.labels import SPAN_TAG
from pipeline.readers.blocks import lines
from pipeline.readers.records import InputRecords, Item, ReadableFile, ReadContext, batched

# As Hugging Face's copies of CoNLL-2003 and Universal Dependencies name the columns.
_CONLL_2003 = ("tokens", "pos_tags", "chunk_tags", "ner_tags")
_CONLL_U = ("ids", "tokens", "lemmas", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLL_U_ID = re.compile(r"\d+([-.]\d+)?")  # a range is a contraction of the next words, and 1.1 is an implied word
_NAMED_COMMENT = re.compile(r"# ?(\w+(?: \w+)?) = (.*)|# (id) (\S+).*")
_STARTS = ("# newdoc", "# newpar")  # comments that have as many columns as a word and its tag
_DOCUMENT_MARK = "-DOCSTART-"
_SENTENCES_CHECKED = 20


class _Line(NamedTuple):
    """A line that is not blank."""

    number: int
    text: str
    cells: list[str]

    @classmethod
    def of(cls, number: int, line: bytes) -> Self:
        text = line.decode().removeprefix("\ufeff").rstrip("\n\t ")
        if "\t" in text:
            return cls(number, text, [cell.strip(" ") for cell in text.split("\t")])
        return cls(number, text, [cell for cell in text.split(" ") if cell])  # a no-break space may be a word


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """A record for each sentence, in which each column is a list."""
    sentences = _sentences(file, context)
    first = list(itertools.islice(sentences, _SENTENCES_CHECKED))
    if {"tokens", "text"}.intersection(context.fields.names) and context.fields.has_layout:
        records = [record for _, record, _ in first if isinstance(record, dict)]
        _check_first_column(file.name, records, context.fields.advises_objectives)
    return batched(file.name, "line", itertools.chain(first, sentences))


def _sentences(file: ReadableFile, context: ReadContext) -> Iterator[Item]:
    """Each sentence's first line, record and size."""
    numbered = enumerate(itertools.chain.from_iterable(lines(file.utf8_blocks(context), context.max_bytes)), 1)
    earlier: _Line | None = None  # a word of the sentence before
    for is_break, group in itertools.groupby(numbered, lambda item: _is_break(item[1])):
        if is_break:
            continue
        sentence: list[_Line] = []
        size = 0
        bad: tuple[int, object] | None = None
        for number, line in group:
            size += context.max_bytes + 1 if line is None else len(line)
            if line is None or size > context.max_bytes:
                bad = (sentence[0].number if sentence else number, context.too_large("the sentence"))
                break
            try:
                sentence.append(_Line.of(number, line))
            except UnicodeDecodeError as error:
                bad = (number, not_utf8(error))
                break
        if bad:
            yield (*bad, size)
            continue
        comments, words = _comments_and_words(sentence, earlier)
        if words:
            yield (*_record(file.name, comments, words, earlier), size)
            earlier = _widest(words)


def _is_break(line: bytes | None) -> bool:
    """Whether a line stands between sentences: it is blank to the eye, or marks the start of a document."""
    if line is None:
        return False
    text = line.decode(errors="replace").removeprefix("\ufeff").strip()
    return not text or text.startswith(_DOCUMENT_MARK)


def _widest(words: list[_Line]) -> _Line | None:
    return max(words, key=lambda line: len(line.cells), default=None)


def _comments_and_words(sentence: list[_Line], earlier: _Line | None) -> tuple[list[_Line], list[_Line]]:
    """Divides a sentence's lines into the comments at its start and the words."""
    word_line = _widest([line for line in sentence if not line.text.startswith("#")]) or earlier
    comments = list(itertools.takewhile(lambda line: _is_comment(line, word_line), sentence))
    return comments, sentence[len(comments) :]


def _is_comment(line: _Line, word_line: _Line | None) -> bool:
    """Whether a line at the start of a sentence is a comment. A word may start with # too, but has a word's columns."""
    if not line.text.startswith("#"):
        return False
    if _NAMED_COMMENT.fullmatch(line.text) or line.text in _STARTS or len(line.cells) == 1:
        return True
    if word_line is None:  # a block at the top of the file
        return "\t" not in line.text and not line.cells[0].strip("#")
    return len(line.cells) != len(word_line.cells) or ("\t" in line.text) != ("\t" in word_line.text)


def _record(name: str, comments: list[_Line], words: list[_Line], earlier: _Line | None) -> tuple[int, object]:
    """A sentence's first line number and its record, or the number of a wrong line and a BadRecord.

    `earlier` is a word's line from the sentence before, which shows how many columns the file has.
    """
    rows = [line.cells for line in words]
    width = max(map(len, rows))
    if width == 1 and earlier and all(line.text.startswith(" ") for line in words):
        width = len(earlier.cells)
    for line, cells in zip(words, rows, strict=True):
        if len(cells) == width - 1 and line.text.startswith(" "):  # the word is a space, as in Chinese corpora
            cells.insert(0, "")
        if len(cells) != width:
            reason = f"the line has {plural(len(cells), 'column')}, and another line of its sentence has {width}"
            return line.number, BadRecord(reason, "Give each word all its tags, with tabs between the columns")

    record: dict[str, object] = {}
    for found in filter(None, (_NAMED_COMMENT.fullmatch(line.text) for line in comments)):
        record[found[1] or found[3]] = found[2] or found[4]
    without_id = next(
        (line for line, cells in zip(words, rows, strict=True) if not _CONLL_U_ID.fullmatch(cells[0])), None
    )
    is_conll_u = ".conllu" in name.lower() or (
        earlier and _CONLL_U_ID.fullmatch(earlier.cells[0]) and "_" in earlier.cells
    )
    if width == len(_CONLL_U) and without_id and is_conll_u:
        start = quote(without_id.cells[0])
        return without_id.number, BadRecord("the line does not start with a word's number", found=start)
    if width == len(_CONLL_U) and not without_id:
        rows = [cells for cells in rows if cells[0].isdigit()]
        columns = {key: [cells[position] for cells in rows] for position, key in enumerate(_CONLL_U)}
        columns["ner_tags"] = columns["upos"]  # the default of --tags_field
    else:
        numbered = [cells for cells in rows if cells[0].isdigit()]
        # CoNLL-U Plus has other columns, and the same lines for contractions and implied words.
        has_ids = not without_id and len(numbered) > 1 and _is_counting([cells[0] for cells in numbered])
        columns = _plain_columns(numbered if has_ids and width > len(_CONLL_2003) else rows)
    return words[0].number, {"text": " ".join(columns["tokens"])} | record | columns


def _plain_columns(rows: list[list[str]]) -> dict[str, list[str]]:
    """The columns by name, for any layout but CoNLL-U. The words are in the first, and the usual tags in the last."""
    columns = list(map(list, zip(*rows, strict=True)))
    named = {"tokens": columns[0]} | ({"ner_tags": columns[-1]} if len(columns) > 1 else {})
    if len(columns) == len(_CONLL_2003):
        named = dict(zip(_CONLL_2003, columns, strict=True))
    return named | {f"column_{number}": column for number, column in enumerate(columns, 1)}


def _check_first_column(name: str, records: list[dict[str, Any]], advises_tagging: bool) -> None:
    """Refuses a file whose first column holds numbers, names or tags, and would be read as the words."""
    width = min((sum(key.startswith("column_") for key in record) for record in records), default=0)
    columns = [[record[f"column_{number}"] for record in records] for number in range(1, width + 1)]
    if width < 2 or sum(map(len, columns[0])) < 2:
        return
    tag_columns = [number for number, column in enumerate(columns, 1) if _holds_tags(column)]
    # The words' numbers may follow the names of their document and sentence, as in OntoNotes.
    varying = next((index for index, column in enumerate(columns) if any(len(set(cells)) > 1 for cells in column)), 0)
    if varying + 1 < width and all(map(_is_counting, columns[varying])):
        holds = "names the documents" if varying else "counts the words"
        words = varying + 2
        tags = next((number for number in tag_columns if number > words), width)
    elif 1 in tag_columns and width not in tag_columns:
        holds = "holds tags"
        words, tags = width, 1
    else:
        return
    tagging = f"Name the columns, as in --words_field column_{words} --tags_field column_{tags}. "
    raise DataError(
        f"the first column of {name} {holds}, and would be read as the words",
        f"{tagging if advises_tagging else ''}For the text alone, pass "
        f"--text_field column_{words} --join_lists_with ' '. If the first column is the words, name column_1.",
        names_input_flags=True,
    )


def _holds_tags(column: list[list[str]]) -> bool:
    """Whether a column, given sentence by sentence, holds only span tags such as O and B-PER."""
    cells = set(itertools.chain.from_iterable(column))
    return "O" in cells and all(map(SPAN_TAG.fullmatch, cells))


def _is_counting(cells: list[str]) -> bool:
    """Whether the cells count up from 0 or from 1."""
    return any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1))
