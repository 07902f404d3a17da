"""Notices a JSON file that is one object of columns, as `Dataset.to_dict()` gives, and so becomes one document."""

from collections.abc import Iterator

from pipeline.errors import quote
from pipeline.readers.records import InputRecords, Reading


def with_columns_warning(batches: Iterator[InputRecords], reading: Reading) -> Iterator[InputRecords]:
    """The same batches, which must be from the start of a file. Warns if their only record is such an object."""
    start = _up_to_a_record(batches)
    if start and len(start[-1].values) == 1 and (column := _text_column(start[-1].values[0], reading)):
        following = _up_to_a_record(batches)
        if not any(batch.values for batch in following):
            reading.warn(
                "json_columns",
                f"{start[-1].name} is one JSON object of equally long lists, so all the texts in {quote(column)} "
                "become a single document. If they are a table's rows, write one object for each row, as pandas does "
                'with to_json(path, orient="records", lines=True).',
            )
        start += following
    while start:
        yield start.pop(0)  # so that a large record is not held for the rest of the file
    yield from batches


def _up_to_a_record(batches: Iterator[InputRecords]) -> list[InputRecords]:
    """The next batch that holds a record, or else the last batch, if there is one."""
    taken = []
    for batch in batches:
        taken = [batch]
        if batch.values:
            break
    return taken


def _text_column(record: object, reading: Reading) -> str | None:
    """The name of a wanted field that lists texts, if every field of the record is a list of the same length."""
    if not isinstance(record, dict) or not all(isinstance(value, list) for value in record.values()):
        return None
    lengths = set(map(len, record.values()))
    if len(lengths) != 1 or lengths.pop() < 2:
        return None
    texts = (name for name in reading.fields.names if name in record and name not in reading.fields.lists)
    return next((name for name in texts if isinstance(record[name][0], str)), None)
