"""Reads the files of --decontaminate into an index of their passages."""

from collections.abc import Iterator, Sequence

from pipeline import storage
from pipeline.batches.texts import LongText
from pipeline.config import Config
from pipeline.config.sources import sources_of
from pipeline.errors import BadRecord, DataError, PipelineError, SettingsError, printable
from pipeline.filters.decontaminate import IndexBuilder
from pipeline.manifest import EvaluationFile
from pipeline.readers.discovery import CorpusFile, discover
from pipeline.readers.fields import Fields, is_word_list
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.path_set import PathSet
from pipeline.readers.reading import SplitReader
from pipeline.readers.records import InputRecords, Reading, place
from pipeline.sizes import Sizes


class _AnyFields(Fields):
    """Reads all of a table's columns, whatever their names."""

    def are_among(self, columns: Sequence[str]) -> bool:
        return any(map(str.strip, columns))


def index_evaluation_texts(
    paths: Sequence[str], config: Config, sizes: Sizes
) -> tuple[bytes, dict[str, EvaluationFile]]:
    """The data of the `Decontaminate` filter, and what each file gave to it."""
    builder = IndexBuilder(config.decontaminate_ngram)
    figures = {}
    taken = PathSet()
    plain = Config(input_dir=paths)  # the corpus's own settings, such as --include, do not apply
    for source in sources_of(plain):
        try:
            for file in discover(source.settings, taken, set()).files:
                fields = _AnyFields.of(plain, source.settings).also_reading(None)
                figures[file.name] = _add_file(
                    builder, file, Reading(source.settings, fields, config.max_record_bytes, sizes)
                )
        except PipelineError as error:
            what, fix = error.problems[0]
            if "--" in fix:  # the corpus's flags
                fix = "Name files of a kind that --input_dir reads, such as JSON Lines, in UTF-8."
            raise type(error)(f"--decontaminate: {what}", fix) from error
    if all(one.texts == one.too_short for one in figures.values()):
        shown = printable(" ".join(map(storage.without_secrets, paths)))
        raise SettingsError(
            f"--decontaminate {shown} holds no text of {builder.least_words} words or more, so nothing could match",
            "Check the path, or lower --decontaminate_ngram.",
        )
    return builder.as_bytes(), figures


def _add_file(builder: IndexBuilder, file: CorpusFile, reading: Reading) -> EvaluationFile:
    texts = 0
    too_short = 0
    for records in SplitReader(InputSplit([file], file.size), reading):
        items, whole_texts = _texts_of(records)
        builder.add(file.name, whole_texts)
        word_counts = builder.add(file.name, items)
        texts += int((word_counts > 0).sum())
        too_short += int(((word_counts > 0) & (word_counts < builder.least_words)).sum())
    return EvaluationFile(file.name, texts, too_short)


def _texts_of(records: InputRecords) -> tuple[list[str], list[str]]:
    """The items in some records; and their plain texts whole, since a line may be an item or a part of one."""
    items: list[str] = []
    whole_texts: list[str] = []
    for number, value in zip(records.numbers, records.values, strict=True):
        if isinstance(value, BadRecord):
            raise DataError(f"{place(records.name, records.counted_in, number)}: {value}", "Fix the record.")
        if isinstance(value, LongText):
            value = "".join(value.pieces)
        if isinstance(value, str):  # plain text
            whole_texts.append(value)
            items += value.splitlines()
        else:
            items += _strings_in(value)
    return items, whole_texts


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list) and is_word_list(value):
        yield " ".join(value)
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(part)
