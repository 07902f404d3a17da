"""The last step of every list, which readies documents for the tokenizer; and the batches that it is then given."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pipeline.common.errors import BadRecord, EngineMismatch, quote
from pipeline.common.templated import TemplatedDocument
from pipeline.common.texts import Document, LongText, joined_text
from pipeline.config.rules import has_templates
from pipeline.config.sources import Source
from pipeline.objectives.base import Objective, Tokenized
from pipeline.objectives.kept_fields import pack_exact, pack_kept
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplit
from pipeline.steps.base import Step
from pipeline.steps.batch import TextBatch
from pipeline.steps.runner import StepRunner, whole_text
from pipeline.tokenization.long_text import check_fits_uncut, cuts_exactly

DOCUMENT_COST = 64  # in characters, so that a batch of very short documents stays small too
_INEXACT_CUT_FACTOR = 8  # where cutting may change a few ids, documents stay whole up to so many times the usual length

# The columns that `Prepare` gives a batch.
PREPARED = "prepared"  # what the objective's `tokenize` takes
SPLIT_KEY = "split_key"  # with --split_key
KEPT_FIELDS = "kept_fields"  # with --keep_fields, packed
TEMPLATED = "templated"  # with --field: each `TemplatedDocument`, or None. The batch's documents are then its values


def runner_for(input_split: InputSplit, source: Source, steps: Sequence[Step], objective: Objective) -> StepRunner:
    """A runner of an input's steps, followed by `Prepare`."""
    runner = StepRunner(input_split, source, steps, objective.config, objective.sizes)
    runner.steps.append(Prepare(objective, runner.fields.with_types(objective.field_types)))
    return runner


class Prepare(Step):
    """Does all that can reject a single document, and leaves what the tokenizer needs in the batch's columns.

    After it, a document is a `LongText` exactly if it is to be tokenized in pieces. That depends on its length alone,
    and not on the format that held it. With --dedupe_lines it is whole, since its length is not final.
    """

    streams = True

    def __init__(self, objective: Objective, fields: Fields) -> None:
        config = objective.config
        self.name = "prepare"
        self._objective = objective
        self._fields = fields
        self._has_templates = has_templates(config)
        self._longest = _longest_whole(objective)
        self._takes_pieces = objective.is_plain_text and not config.dedupe_lines
        literals = objective.info.special_tokens if config.on_special_token == "fail" else {}
        self._forbidden = re.compile("|".join(map(re.escape, literals))) if literals else None
        self._longest_literal = max(map(len, literals), default=0)

    def __call__(self, batch: TextBatch) -> None:
        objective = self._objective
        if not self._needs_no_check(batch.documents):
            batch.documents = batch.map(self._checked, batch.documents)
            batch.drop_blank()
        if self._has_templates:
            _set_templated_aside(batch)
        if objective.config.split_key:
            batch.columns[SPLIT_KEY] = batch.map(self._fields.split_key, batch.records)
        if self._takes_pieces:
            batch.columns[PREPARED] = whole_documents(objective, batch)
            return
        prepared = batch.map(
            lambda document: objective.prepare(document, batch.counters), whole_documents(objective, batch)
        )
        batch.columns[PREPARED] = prepared
        batch.drop({position: "" for position, value in enumerate(prepared) if value is None}, "empty")
        if self._fields.kept:
            batch.columns[KEPT_FIELDS] = batch.map(self._packed_fields, batch.records)

    def _needs_no_check(self, documents: list[Document]) -> bool:
        """Whether all are short plain texts. That is the usual case, and is told with no Python for each."""
        if self._forbidden or not self._takes_pieces or set(map(type, documents)) != {str}:
            return False
        return max(map(len, documents)) <= self._longest  # type: ignore[arg-type]

    def _checked(self, document: Document) -> Document:
        config = self._objective.config
        if not self._takes_pieces or isinstance(document, TemplatedDocument):
            needed_by = "--dedupe_lines" if config.dedupe_lines else f"--objective {config.objective}"
            needed_by = "--field" if self._takes_pieces else needed_by
            if isinstance(document, LongText):
                document = whole_text(document, config.max_record_bytes, needed_by)
            text = joined_text(document)
            self._check_literals(text)
            check_fits_uncut(text, config.max_record_bytes, self._objective.info.kind, needed_by)
            return document
        if isinstance(document, LongText):
            return self._whole_if_short(self._checked_pieces(document.pieces))
        assert isinstance(document, str)
        self._check_literals(document)
        return in_pieces_if_long(self._objective, document)

    def _whole_if_short(self, pieces: Iterator[str]) -> str | LongText:
        held = []
        characters = 0
        for piece in pieces:
            held.append(piece)
            characters += len(piece)
            if characters > self._longest:
                return LongText(itertools.chain(held, pieces), len(held))
        return "".join(held)

    def _checked_pieces(self, pieces: Iterator[str]) -> Iterator[str]:
        tail = ""
        for piece in pieces:
            if self._forbidden:
                tail = tail[-self._longest_literal :] + piece
                self._check_literals(tail)
            yield piece

    def _check_literals(self, text: str) -> None:
        found = self._forbidden and self._forbidden.search(text)
        if found:
            raise BadRecord(
                f"the text holds the special token {quote(found[0])}",
                "Remove it, set --on_special_token to text or parse",
            )

    def _packed_fields(self, record: object) -> bytes:
        pack = pack_exact if self._objective.writes_text else pack_kept
        return pack(self._objective.field_types.kept, self._fields.kept_values(record))


def _set_templated_aside(batch: TextBatch) -> None:
    """Leaves only the values of each document that has fixed text, since documents are compared by those."""
    templated = [document if isinstance(document, TemplatedDocument) else None for document in batch.documents]
    batch.columns[TEMPLATED] = templated
    batch.documents = [own.values if own else other for own, other in zip(templated, batch.documents, strict=True)]
    batch.drop_blank()


def whole_documents(objective: Objective, batch: TextBatch) -> list[Any]:
    """A batch's documents as they are to be tokenized, with any fixed text."""
    if TEMPLATED not in batch.columns:
        return list(batch.documents)
    pairs = zip(batch.columns[TEMPLATED], batch.documents, strict=True)
    return [objective.with_fixed_text(templated) if templated else document for templated, document in pairs]


def whole_texts(batch: TextBatch) -> list[str]:
    """The text of each document of a batch that holds no long text, with any fixed text."""
    pairs = zip(batch.columns.get(TEMPLATED) or [None] * len(batch), batch.documents, strict=True)
    return [joined_text(templated.whole() if templated else document) for templated, document in pairs]


def in_pieces_if_long(objective: Objective, text: str) -> str | LongText:
    """A text in the form in which it is to be tokenized."""
    is_too_long = objective.is_plain_text and len(text) > _longest_whole(objective)
    return LongText(iter([text]), pieces_held=1) if is_too_long else text


def _longest_whole(objective: Objective) -> int:
    """The most characters of plain text that are tokenized in one call."""
    factor = 1 if cuts_exactly(objective.info) else _INEXACT_CUT_FACTOR
    return min(objective.sizes.long_document_characters * factor, objective.config.max_record_bytes)


def is_long(batch: TextBatch) -> bool:
    """Whether a batch from `regrouped` is one long text."""
    return isinstance(batch.documents[0], LongText)


def characters_in(batch: TextBatch) -> int:
    """The size of a batch that holds no long text."""
    texts = batch.documents if isinstance(batch.documents[0], str) else batch.texts
    return DOCUMENT_COST * len(batch) + sum(map(len, texts)) + sum(map(len, batch.columns.get(KEPT_FIELDS, ())))


def regrouped(batches: Iterable[TextBatch], characters: int) -> Iterator[TextBatch]:
    """The same documents, in batches of about so many characters. Each long text is a batch of its own."""
    gathered = None
    size = 0
    for batch in itertools.chain.from_iterable(map(_cut_at_long_texts, batches)):
        if gathered and is_long(batch):
            yield gathered
            gathered = None
        if is_long(batch):
            yield batch
            continue
        if gathered:
            gathered.extend(batch)
            size += characters_in(batch)
        else:
            gathered = batch
            size = characters_in(batch)
        if size >= characters:
            yield gathered
            gathered = None
    if gathered:
        yield gathered


def _cut_at_long_texts(batch: TextBatch) -> Iterator[TextBatch]:
    cuts = {0, len(batch)}
    if LongText in set(map(type, batch.documents)):
        long_ones = [position for position, document in enumerate(batch.documents) if isinstance(document, LongText)]
        cuts.update(long_ones, (position + 1 for position in long_ones))
    return (batch.slice(start, stop) for start, stop in itertools.pairwise(sorted(cuts)))


def tokenize_batch(objective: Objective, batch: TextBatch) -> Tokenized:
    """The columns of a batch that holds no long text. If --tokenizer_engine goes wrong, this finds the document."""
    try:
        return objective.tokenize(batch.columns[PREPARED])
    except EngineMismatch as mismatch:
        # Only the objective knows which texts a document has, so each is tokenized again alone.
        batch.map(lambda prepared: objective.tokenize([prepared]), batch.columns[PREPARED])
        raise mismatch.at(f"{batch.describe_place(batch.indices[0])} or soon after") from mismatch
