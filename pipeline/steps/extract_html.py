"""`extract_html`: replaces HTML that arrives in a field by its main content, as the readers of pages do."""

import functools

from pipeline.common.errors import SettingsError
from pipeline.config.steps import StepSpec
from pipeline.readers import pages
from pipeline.readers.records import SkippedRecord
from pipeline.steps.base import Step
from pipeline.steps.batch import TextBatch


class ExtractHtml(Step):
    """Takes each text for a web page. A page that is over a limit, or has no text, is skipped as a reader skips it."""

    libraries = ("resiliparse",)

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        pages.check_installed("--filter extract_html")
        if spec.argument:
            raise SettingsError("--filter extract_html takes no argument", "Name the HTML's field with --text_field.")

    def __call__(self, batch: TextBatch) -> None:
        if batch.holds_pages:  # a second extraction would take "<script>" in their text for a tag
            return
        content_of = functools.cache(lambda html: pages.main_content(html) if html.strip() else html)
        for skipped in (pages.TOO_LARGE, pages.TOO_COMPLEX, pages.NO_TEXT):
            results = [list(map(content_of, parts)) for parts in batch.parts]
            batch.drop({position: "" for position, own in enumerate(results) if skipped in own}, skipped.reason)
        batch.rewrite(lambda html: "" if isinstance(content_of(html), SkippedRecord) else str(content_of(html)))
