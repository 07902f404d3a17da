"""Reads an input split, and runs its input's steps over it. Planning, the dry run and the workers all use this."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pipeline.common.counters import Counters
from pipeline.common.documents import IS_MASKED, UNEDITED
from pipeline.common.errors import BadRecord, size_text
from pipeline.common.hashing import ContentHash
from pipeline.common.sizes import Sizes
from pipeline.common.templated import TemplatedDocument
from pipeline.common.texts import Document, LongText, StructuredDocument, digest_of_parts, with_changed_texts
from pipeline.config import Config
from pipeline.config.rules import keeps_unedited_digests
from pipeline.config.sources import Source
from pipeline.config.steps import CLEANING_STEPS, StepSpec, fields_read_by
from pipeline.readers import pages
from pipeline.readers.fields import Fields, keys_of
from pipeline.readers.input_splits import InputSplit, InputSplitReader, lines_before
from pipeline.readers.records import InputRecords, ReadContext, SkippedRecord
from pipeline.steps import FIELD, FUNCTION, step_class
from pipeline.steps.base import Step
from pipeline.steps.batch import Places, TextBatch, fields_of
from pipeline.steps.cleaning import cleaned
from pipeline.steps.write_back import edited_record, with_fields_changed

_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_DIGEST = bytes(8)


class StepRunner:
    """Iterates over an input split. It gives each batch of records as it was read, with what the steps made of it.

    A batch goes through three things:

    1. the steps at the head of the list that need no text, so that an unwanted record need not hold a document;
    2. the objective's layouts, which take the document out of each record;
    3. the other steps.

    Web pages are extracted as late as can be: before the first step that needs text, or that reads the field "text".

    A long text's pieces must be read before the next batch is asked for.
    """

    def __init__(
        self, input_split: InputSplit, source: Source, steps: Sequence[Step], config: Config, sizes: Sizes
    ) -> None:
        self.fields = Fields(config, source.settings, step_fields=fields_read_by(source.steps))
        self.fields.set_by_steps = {name for spec in source.steps for name in spec.fields_set}
        self.fields.needed_by_templates = _needed_by_templates(source.steps)
        self.context = ReadContext(source.settings, self.fields, config.max_record_bytes, sizes)
        self.reader = InputSplitReader(input_split, self.context, extracts_pages=False)
        self.steps = list(steps)
        self.counters = Counters()
        self.surrogates_replaced = 0
        self.passed: Counter[str] = Counter()  # the documents that each step has kept, by its name
        self.choose: Callable[[InputRecords], InputRecords] = lambda records: records  # a sampler may leave some out
        self._input_split = input_split
        self._config = config
        self._specs = source.steps
        in_layouts = (name for layout in self.fields.layouts for name in (*layout.fields.values(), *layout.optional))
        self._text_fields = sorted(set(in_layouts) - {self.fields.label_field})
        self._id_field = source.settings.id_field
        self._id_steps = [steps[position] for position in _templates_behind(self._id_field, source.steps)]
        self._keeps_digests = keeps_unedited_digests(config)

    def __iter__(self) -> Iterator[tuple[InputRecords, TextBatch]]:
        head = next((position for position, step in enumerate(self.steps) if step.needs_text), len(self.steps))
        blind = next((position for position, spec in enumerate(self._specs[:head]) if _reads_text(spec)), head)
        for records in map(self.choose, self.reader):
            batch = self._new_batch(records)
            self._run(self.steps[:blind], batch)
            if records.holds_pages:
                batch.records = list(map(pages.with_text, batch.records))
                _drop_skipped(batch)
            self._run(self.steps[blind:head], batch)
            self._take_documents(batch, records.may_hold_surrogates)
            if self._keeps_digests:
                self._run_with_digests(self.steps[head:], batch)
            else:
                self._run(self.steps[head:], batch)
            yield self._with_ids(records) if self._id_steps else records, batch

    def _with_ids(self, records: InputRecords) -> InputRecords:
        """The records with the --id_field that templates make. One that a step has dropped needs its id too."""
        readable = {index: record for index, record in enumerate(records.values) if isinstance(record, dict | str)}
        batch = TextBatch(list(readable), list(readable.values()), [None] * len(readable))
        for step in self._id_steps:
            step(batch)
        ids = dict(zip(batch.indices, self.fields.ids(batch.records), strict=True))
        values = [
            {**fields_of(record), str(self._id_field): ids.get(index)} for index, record in enumerate(records.values)
        ]
        return records._replace(values=values)

    def _run_with_digests(self, steps: Sequence[Step], batch: TextBatch) -> None:
        """Runs the steps, and then gives the batch the columns `UNEDITED` and `IS_MASKED`."""
        digests = dict(zip(batch.indices, _digests_of(batch), strict=True))
        masked: set[int] = set()
        for step in steps:
            before = dict(zip(batch.indices, batch.documents, strict=True)) if step.masks else {}
            self._run([step], batch)
            if step.masks:
                after = zip(batch.indices, batch.documents, strict=True)
                masked.update(index for index, document in after if document != before.get(index))
        batch.columns[UNEDITED] = [digests.get(index, _NO_DIGEST) for index in batch.indices]
        batch.columns[IS_MASKED] = [bytes([index in masked]) for index in batch.indices]

    def _run(self, steps: Sequence[Step], batch: TextBatch) -> None:
        for step in steps:
            batch.step_name = step.name
            step(batch)
            batch.is_filtered |= step.needs_text and step.name not in CLEANING_STEPS
            self.passed[step.name] += len(batch)

    def _new_batch(self, records: InputRecords) -> TextBatch:
        """A batch of the records that are dictionaries or text. Any other is dropped at once."""
        first_index = self.counters["documents"]["read"]
        count = len(records.values)
        self.counters["documents"]["read"] += count
        batch = TextBatch(
            indices=list(range(first_index, first_index + count)),
            records=list(records.values),
            documents=[None] * count,
            places=[Places(first_index, records.name, records.unit, records.numbers)],
            bytes_read=self.reader.bytes_read,
            holds_pages=records.holds_pages,
            counters=self.counters,
            read_document=self._cleaned_document,
            without_surrogates=self._without_surrogates,
            edited_record=functools.partial(edited_record, self.fields),
            lines_before=functools.partial(lines_before, self._input_split),
        )
        templates = [spec for spec in self._specs if spec.kind == FIELD]
        if templates:
            names = fields_read_by(templates)
            batch.edited_template_fields = functools.partial(with_fields_changed, self.fields, names)
        if not set(map(type, batch.records)) <= {dict, str}:
            batch.records = batch.map(self._checked_record, batch.records)
            _drop_skipped(batch)
        return batch

    def _checked_record(self, record: object) -> object:
        """A record, with a long text in one piece if a step needs that. Raises `BadRecord` for what is no record."""
        if isinstance(record, LongText):
            titles = [step.title for step in self.steps if not step.streams]
            return whole_text(record, self._config.max_record_bytes, titles[0]) if titles else record
        if isinstance(record, dict | str | SkippedRecord):
            return record
        return self.fields.document(record) or SkippedRecord("empty")

    def _take_documents(self, batch: TextBatch, may_hold_surrogates: bool) -> None:
        texts = None if may_hold_surrogates else self.fields.plain_texts(batch.records)
        if texts:  # the usual case, which needs no Python for each record
            batch.documents = texts
            if all(texts) and not any(map(str.isspace, texts)):
                return
        else:
            batch.documents = batch.map(lambda record: self._document(record, may_hold_surrogates), batch.records)
        batch.drop_blank()

    def _document(self, record: object, may_hold_surrogates: bool) -> Document:
        """A record's document, with U+FFFD for each lone surrogate, which JSON can spell."""
        document = self.fields.document(record) or ""
        if isinstance(document, LongText):
            return document
        # A table's cell may hold a structured document as JSON.
        if may_hold_surrogates or isinstance(document, StructuredDocument):
            texts = [document] if isinstance(document, str) else document.texts()
            if any(_SURROGATE.search(text) for text in texts if not text.isascii()):
                document = with_changed_texts(document, self._without_surrogates)
        if self.fields.templated and isinstance(record, dict):
            return TemplatedDocument.of(document, map(record.get, self._text_fields))
        return document

    def _without_surrogates(self, text: str) -> str:
        if text.isascii():
            return text
        text, count = _SURROGATE.subn("\ufffd", text)
        self.surrogates_replaced += count
        return text

    def _cleaned_document(self, record: object) -> Document:
        document = self._document(record, may_hold_surrogates=True)
        assert not isinstance(document, LongText)
        return cleaned(document, self._config)


def _digests_of(batch: TextBatch) -> Iterator[bytes | bytearray]:
    """Each document's `digest_of_parts`. That of a long text is filled in when its last piece has been read."""

    def hashed(pieces: Iterator[str], digest: bytearray) -> Iterator[str]:
        content = ContentHash()
        for piece in pieces:
            content.update(piece.encode())
            yield piece
        digest[:] = content.digest()[: len(digest)]

    for position, document in enumerate(batch.documents):
        if isinstance(document, LongText):
            digest = bytearray(_NO_DIGEST)
            batch.documents[position] = LongText(hashed(document.pieces, digest), document.pieces_held)
            yield digest
        else:
            yield digest_of_parts(document)


def _reads_text(spec: StepSpec) -> bool:
    """Whether a step may read a record's field "text". In --where, "this" is the whole record."""
    return spec.fields is None or any(name.partition(".")[0] in ("text", "this") for name in spec.fields)


def _needed_by_templates(specs: Sequence[StepSpec]) -> list[str]:
    """The fields that the templates of --field take from the input itself, and not from an earlier template."""
    needed = []
    made: set[str] = set()
    for spec in specs:
        needed += [name for name in spec.required_fields if spec.kind == FIELD and made.isdisjoint(keys_of(name))]
        made.update(spec.fields_set)
    return needed


def _templates_behind(name: str | None, specs: Sequence[StepSpec]) -> list[int]:
    """The positions of the templates that set a field, or one that it is made from."""
    positions: list[int] = []
    needed = {name}
    for position, spec in reversed(list(enumerate(specs))):
        if spec.kind == FIELD and needed.intersection(spec.fields_set):
            positions.insert(0, position)
            needed.update(spec.fields or ())
    return positions


def _drop_skipped(batch: TextBatch) -> None:
    """Drops each `SkippedRecord` under its reason."""
    for skipped in {record for record in batch.records if isinstance(record, SkippedRecord)}:
        batch.drop({position: "" for position, record in enumerate(batch.records) if record == skipped}, skipped.reason)


class StepLoader:
    """Loads steps, each only once, since its data may be large. `read_data` gives a step's data."""

    def __init__(self, read_data: Callable[[StepSpec], bytes]) -> None:
        self._read_data = read_data
        self._loaded: dict[StepSpec, Step] = {}

    def steps_of(self, source: Source) -> list[Step]:
        return list(map(self._load, source.steps))

    def _load(self, spec: StepSpec) -> Step:
        if spec in self._loaded:
            return self._loaded[spec]
        step = step_class(spec.kind)(spec, self._read_data(spec) if spec.has_data else b"")
        # A plain function starts afresh, so that no state passes from a task to whichever its worker does next.
        if not (spec.kind == FUNCTION and spec.is_self_contained):
            self._loaded[spec] = step
        return step


def whole_text(document: LongText, max_bytes: int, needed_by: str) -> str:
    """A long document as one string, for the setting `needed_by`, which cannot work on pieces."""
    pieces = []
    size = 0
    for piece in document.pieces:
        pieces.append(piece)
        size += len(piece.encode())
        if size > max_bytes:
            raise BadRecord(
                f"the document is over {size_text(max_bytes)}, and {needed_by} needs it whole",
                "Cut it with --document_delimiter, raise --max_record_bytes",
            )
    return "".join(pieces)
