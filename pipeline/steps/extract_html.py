"""`extract_html`: replaces HTML that arrives in a field by its main content, as the readers of pages do."""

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
        contents = {html: pages.main_content(html) for parts in batch.parts for html in parts if html.strip()}
        for skipped in (pages.TOO_LARGE, pages.TOO_COMPLEX, pages.NO_TEXT):
            results = [list(map(contents.get, parts)) for parts in batch.parts]
            batch.drop({position: "" for position, own in enumerate(results) if skipped in own}, skipped.reason)
        texts = {html: text for html, text in contents.items() if not isinstance(text, SkippedRecord)}
        batch.rewrite(lambda html: texts.get(html, html))
