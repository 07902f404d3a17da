"""HTML files: one page a file."""

from collections.abc import Iterator

from pipeline.datasets.paths import REPORT_HEAD_BYTES, is_report
from pipeline.readers import pages
from pipeline.readers.blocks import peek
from pipeline.readers.records import InputRecords, ReadableFile, ReadContext, SkippedRecord


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The file's page. It has the fields of a page in a web archive, so that one job can read both."""
    pages.check_installed(f"{file.name} is a web page, and reading it")
    content, _ = peek(file.blocks, pages.MAX_PAGE_BYTES + 1)
    page = pages.Page(content, context.settings.input_encoding)
    record = {"text": page, "url": None, "date": None, "id": None}
    value = pages.TOO_LARGE if len(content) > pages.MAX_PAGE_BYTES else record
    if is_report(content[:REPORT_HEAD_BYTES]):  # which may show dropped records
        value = SkippedRecord("own_report")
    yield InputRecords(file.name, "item", [1], [value], holds_pages=True)
