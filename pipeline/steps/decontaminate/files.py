"""Reads the files of --decontaminate into an index of their passages."""

from collections.abc import Sequence

from pipeline import storage
from pipeline.common.errors import BadRecord, DataError, PipelineError, SettingsError, printable
from pipeline.common.sizes import Sizes
from pipeline.common.texts import LongText
from pipeline.config import Config
from pipeline.config.sources import sources_of
from pipeline.datasets.manifest import EvaluationFile
from pipeline.readers.discovery import PathSet, discover
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplit, InputSplitReader
from pipeline.readers.records import InputRecords, ReadContext, place
from pipeline.readers.selection import format_by_name
from pipeline.steps.cleaning import cleaned
from pipeline.steps.decontaminate.index import IndexBuilder
from pipeline.steps.decontaminate.items import items_of_record, items_of_table

_NAME_PLAIN_FILES = "Name files of a kind that --input_dir reads, such as JSON Lines, in UTF-8."


def index_evaluation_texts(
    paths: Sequence[str], config: Config, sizes: Sizes
) -> tuple[bytes, dict[str, EvaluationFile]]:
    """The data of the `Decontaminate` filter, and what each file gave to it."""
    builder = IndexBuilder(config.decontaminate_ngram, lambda text: str(cleaned(text, config)))
    claimed = PathSet()
    plain = Config(input_dir=paths)  # the corpus's own settings, such as --include, do not apply
    for source in sources_of(plain):
        try:
            for file in discover(source.settings, claimed, set()).files:
                fields = Fields.without_layout(plain, source.settings)
                context = ReadContext(source.settings, fields, config.max_record_bytes, sizes)
                builder.add_items(file.name, [])  # a file without items is listed too
                for records in InputSplitReader(InputSplit([file], file.size), context):
                    _add_records(builder, file.name, records)
        except PipelineError as error:
            fix = _NAME_PLAIN_FILES if error.names_input_flags else error.fix
            raise type(error)(f"--decontaminate: {error.what}", fix) from error
    index, figures = builder.build()
    if not len(index.passages) and not len(index.questions):
        shown = printable(" ".join(map(storage.without_secrets, paths)))
        raise SettingsError(
            f"--decontaminate {shown} holds no text of {builder.least_words} words or more "
            "other than bare numbers, so nothing could match",
            "Check the path, or lower --decontaminate_ngram.",
        )
    return index.as_bytes(), {file.path: file for file in figures}


def _add_records(builder: IndexBuilder, file: str, records: InputRecords) -> None:
    for number, value in zip(records.numbers, records.values, strict=True):
        try:
            if isinstance(value, BadRecord):
                raise value
            content = "".join(value.pieces) if isinstance(value, LongText) else value
        except BadRecord as bad:
            where = place(records.name, records.unit, number)
            raise DataError(f"{where}: {bad}", "Fix the record, or save the file as UTF-8.") from bad
        if not isinstance(content, str):
            builder.add_items(file, items_of_record(content))
        elif format_by_name(records.name) in ("csv", "tsv") or _has_columns(content):
            builder.add_items(file, items_of_table(content))
        else:
            builder.add_plain_text(file, content)


def _has_columns(text: str) -> bool:
    """Whether most lines have a tab between two texts, as in the .txt files that spreadsheets save."""
    lines = text.strip().splitlines()
    return sum("\t" in line.strip() for line in lines) > len(lines) / 2
