"""The read stage: runs each input split's steps, and writes the documents to text files without tokenizing them."""

from collections.abc import Iterator

from pipeline.common.documents import IS_MASKED, TEXT_COLUMN, UNEDITED, Column, Documents, Schema
from pipeline.common.ragged import offsets_of, spans_of
from pipeline.config import Config
from pipeline.config.rules import has_templates, keeps_unedited_digests
from pipeline.runtime.external_sort import KeySchema
from pipeline.runtime.job import TaskContext
from pipeline.runtime.task_output import TaskOutput, TokenFileWriter
from pipeline.runtime.token_files import TokenFileReader, TokenSlice
from pipeline.stages.statistics import TextStatistics
from pipeline.stages.tokenize.kept import as_column
from pipeline.stages.tokenize.prepare import DOCUMENT_COST, KEPT_FIELDS, SPLIT_KEY, TEMPLATED, regrouped
from pipeline.stages.tokenize.stage import Reading, Tokenize

# Where a line is: the position of its text file in the job, of its document in that file, and its own in the document.
LINE_PLACES = KeySchema(per_document=(Column("slice", "<u4"), Column("document", "<u4"), Column("line", "<u4")))
LINE_KEYS = KeySchema(per_document=(Column("digest", "(2,)<u8"), *LINE_PLACES.per_document))


def most_key_bytes(config: Config, text_bytes: float) -> int:
    """The size of the keys of so much text, if every line is just long enough to have one."""
    return int(text_bytes * LINE_KEYS.row.itemsize / (config.dedupe_lines + 1))


def carried_columns(config: Config) -> list[str]:
    """The columns of a batch that a text file holds beside the text."""
    wanted = {SPLIT_KEY: config.split_key, KEPT_FIELDS: config.keep_fields, TEMPLATED: has_templates(config)}
    wanted[UNEDITED] = wanted[IS_MASKED] = keeps_unedited_digests(config)
    return [name for name, is_wanted in wanted.items() if is_wanted]


def text_schema(config: Config) -> Schema:
    return Schema((TEXT_COLUMN, *(Column(name, "u1") for name in carried_columns(config))))


class ReadTexts(Tokenize):
    """The first stage. It keeps the same account of what it reads and skips as `Tokenize`."""

    progress_label = "read"

    def write(
        self, context: TaskContext, reading: Reading, output: TaskOutput, statistics: TextStatistics
    ) -> list[TokenSlice]:
        config = context.job.config
        sizes = context.job.sizes
        schema = text_schema(config)
        # One task must be able to hold the keys of a file, however short its lines are.
        max_bytes = sizes.sort_task_bytes * (config.dedupe_lines + 1) // LINE_KEYS.row.itemsize
        with TokenFileWriter(output, schema, min(max_bytes, sizes.token_file_bytes)) as writer:
            for batch in regrouped(reading.batches, sizes.batch_characters):
                if TEMPLATED in batch.columns:
                    marked = (templated.marked if templated else "" for templated in batch.columns[TEMPLATED])
                    batch.columns[TEMPLATED] = [text.encode("utf-8", "surrogatepass") for text in marked]
                columns = {name: as_column(batch.columns[name]) for name in carried_columns(config)}
                columns[TEXT_COLUMN.name] = as_column(list(map(str.encode, batch.documents)))
                rows = schema.new_rows(len(batch))
                rows["index"] = batch.indices
                writer.add(Documents.of(schema, columns, rows))
                output.progress(batch.bytes_read / max(1, reading.total_bytes))
        return writer.slices


def read_text_file(context: TaskContext, text_slice: TokenSlice) -> Iterator[tuple[int, Documents]]:
    """A text file's documents, a batch at a time, each with the position of its first in the file."""
    reader = TokenFileReader(context, text_schema(context.job.config))
    rows = reader.rows([text_slice])
    offsets = offsets_of(reader.schema.sizes(rows) + DOCUMENT_COST)
    for start, stop in spans_of(offsets, context.job.sizes.batch_characters):
        yield start, reader.chosen_documents([text_slice.path], [rows[start:stop]])


def values_of(documents: Documents, name: str) -> list[bytes]:
    """Each document's bytes in one column of a text file."""
    column = documents.column(name)
    return [column[position].tobytes() for position in range(len(column))]
