"""`Objective`, the base class of the objectives, and `Display`, which tells the viewers how to show its records."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import (
    BANDS,
    CONTENT_KEYS,
    IS_MASKED,
    TEXT_COLUMN,
    UNEDITED,
    Column,
    Documents,
    Feature,
    Features,
    RecordBatch,
    Schema,
    count_content_keys,
)
from pipeline.common.errors import DatasetWarning, Problems, SettingsError, quote
from pipeline.common.ragged import Array, Ragged
from pipeline.common.sizes import Sizes
from pipeline.common.templated import TemplatedDocument
from pipeline.common.texts import StructuredDocument
from pipeline.config import Config
from pipeline.config.rules import has_templates, keeps_unedited_digests
from pipeline.config.sources import wants_provenance
from pipeline.datasets.trainers import trainer_for
from pipeline.datasets.trainers.base import Conversion
from pipeline.objectives.kept_fields import KEPT_COLUMN, build_kept_features, kept_features
from pipeline.objectives.layouts import FieldTypes, RecordLayout, plain_text
from pipeline.tokenization.escaping import FieldTokenizer
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo, TokenizerNeeds

DEFAULT_CHUNK_SIZE = 2048
TEXT_SETTINGS = ("text_field", "document_delimiter", "dedupe_lines")  # of the objectives that read plain text


class ShownFeature(NamedTuple):
    """One feature of token ids that a viewer is about to show, with its record and the dataset's settings."""

    name: str
    ids: Array  # without the padding
    record: Mapping[str, Array]  # all the record's features
    segment_ids: Array | None  # the feature that tells its padding, if there is one
    separator: Sequence[int]
    settings: Mapping[str, Any]  # as the manifest has them
    labels: Sequence[str] = ()  # the names of the classes

    def segment_ends(self) -> set[int]:
        """The positions at which one segment ends and another starts."""
        if self.segment_ids is None:
            return set()
        return set((np.flatnonzero(np.diff(self.segment_ids[: len(self.ids)])) + 1).tolist())

    def separator_ends(self) -> set[int]:
        """The positions that follow a separator."""
        if not 0 < len(self.separator) <= len(self.ids):
            return set()
        windows = np.lib.stride_tricks.sliding_window_view(self.ids, len(self.separator))
        return set((np.flatnonzero((windows == self.separator).all(axis=1)) + len(self.separator)).tolist())


@dataclass(frozen=True)
class Marks:
    """What to mark in one feature of token ids."""

    document_ends: set[int] = field(default_factory=set)  # the positions that follow a document's last token
    loss_mask: Array | None = None
    originals: dict[int, int] = field(default_factory=dict)  # by position, the id that the model must predict there
    tags: dict[int, str] = field(default_factory=dict)  # by position, the name of its label
    spans: list[tuple[int, int, str]] = field(default_factory=list)  # a start, a stop and a name


@dataclass(frozen=True)
class Display:
    """How an objective's records are shown. By default, each segment is one whole document."""

    title: str
    loss_covers: str
    legend: Literal["loss", "predictions", "sentinels"] | None = None  # the mark that needs explaining

    def marks(self, feature: ShownFeature) -> Marks:
        return Marks(feature.segment_ends() | {len(feature.ids)})

    def note(self, record: Mapping[str, Array], labels: Sequence[str]) -> str | None:
        """A line about the record's other features. `labels` names the dataset's classes."""
        return None

    def relations(self, record: Mapping[str, Array], labels: Sequence[str]) -> list[tuple[Array, str, Array]]:
        """The record's relations: the ids of the subject, the predicate, and the ids of the object."""
        return []

    def room(self, lengths: Sequence[int]) -> int:
        """The tokens that a record has for one document, given the lengths of its features of token ids."""
        return sum(lengths)


class RecordKey(NamedTuple):
    """The place in the dataset of consecutive records.

    Random choices are drawn from this, so that they do not depend on how the work was divided.
    """

    split: int
    group: int = 0  # the group of documents from which they were packed
    record: int = 0  # the number of the first: in its group, or for windows in its split

    def numbers(self, count: int) -> Array:
        """The numbers of `count` records from here, as a column that broadcasts against their positions."""
        return np.arange(self.record, self.record + count)[:, None]


class Tokenized(NamedTuple):
    """What `Objective.tokenize` returns for a batch of documents."""

    columns: Mapping[str, Ragged | Array]  # all that the schema declares
    text_lengths: Array  # for --minimum_size: the tokens of each, without those that were put around its text


class Objective(ABC):
    """What the records train. It decides the fields that are read, a document's columns, and a record's features.

    A run calls it in this order:

    1. `layouts` finds a document in an input record.
    2. `prepare` checks one document, and `tokenize` turns a batch of them into columns.
    3. `truncate` cuts the documents that are too long, if the user asks for it.
    4. Documents become records: one each by default; `window` tokens at a time, if that is set; or as `pack` chooses,
       if `packs` is set.
    5. `build_features` turns records into features.

    The defaults suit plain text.
    """

    display: ClassVar[Display]
    setting_names: ClassVar[tuple[str, ...]] = ()  # the settings that it takes, of those that not every objective does
    packings: ClassVar[tuple[str, ...]] = ()  # the values of --packing; the first is the default
    can_split: ClassVar[bool] = False  # whether it takes --on_too_long split
    usual_on_too_long: ClassVar[str] = "skip"  # the default of that flag
    has_labels: ClassVar[bool] = False  # whether its layout has the role "label", and it writes `written_labels`
    has_tags: ClassVar[bool] = False  # whether that is a list, with a label for each word or sentence
    writes_text: ClassVar[bool] = False  # whether its records hold text and exact kept fields, and no tokens
    is_new: ClassVar[bool] = False  # whether releases that read format version 2 would misread its manifest

    stride = 0  # the tokens that a record repeats of the one before it, where a long text is cut into several
    window: int | None = None  # the tokens that each record takes from the stream of documents, if that is fixed
    has_length_limit = False  # whether a document must fit one record, and so `truncate` is needed
    # Whether a document is a string and only its tokens are kept, so that a long one can be encoded in pieces.
    is_plain_text = True
    carries_text = False  # whether documents keep their text in `TEXT_COLUMN`, for a later stage to change or write
    tokens_before_segment = 0  # that `build_features` puts in front of each segment, for provenance
    needs_document_ends = False  # whether a window's segments must be its documents, and not simply all its tokens

    def __init__(
        self,
        config: Config,
        info: TokenizerInfo,
        tokenizer: Tokenizer,
        sizes: Sizes,
        field_types: FieldTypes | None = None,
    ) -> None:
        self.config = config
        self.field_types = field_types or FieldTypes()
        self.label_names = self.field_types.label_names  # complete only in the copy from `with_labels`
        self.info = info
        self.tokenizer = tokenizer
        parses_all = config.on_special_token == "parse"
        if has_templates(config) and info.special_tokens and not (parses_all or isinstance(tokenizer, FieldTokenizer)):
            self.tokenizer = FieldTokenizer(info, tokenizer)
        self._parses_literals = parses_all or isinstance(self.tokenizer, FieldTokenizer)
        self.sizes = sizes
        self.packing = self.packing_of(config)
        self.on_too_long = config.on_too_long or self.usual_on_too_long
        self.packs = self.packing == "best_fit"
        self.chunk_size = config.chunk_size or min(info.context or DEFAULT_CHUNK_SIZE, DEFAULT_CHUNK_SIZE)
        self.token_dtype = "<u2" if info.vocab_size <= 1 << 16 else "<u4"
        self.is_plain_text = self.is_plain_text and not config.keep_fields and not self.carries_text
        self.set_up()
        taken = [name for name in config.keep_fields if name in self.features]
        if taken:
            raise SettingsError(
                f"--keep_fields {quote(taken[0])} is also a feature of --objective {config.objective}",
                "Leave it out, or rename the field in the input.",
            )

    def with_labels(self, names: tuple[str, ...]) -> Self:
        """A copy that knows the dataset's classes, as it must to build features."""
        labelled = copy.copy(self)
        labelled.label_names = names
        return labelled

    def set_up(self) -> None:
        """Works out what follows from the settings and the tokenizer. Raises `SettingsError` if they cannot work."""

    # Settings.

    @classmethod
    def takes(cls, setting: str) -> bool:
        """Whether a setting that does not apply to all objectives applies to this one."""
        return setting in cls.setting_names

    @classmethod
    def packing_of(cls, config: Config) -> str | None:
        return config.packing or next(iter(cls.packings), None)

    @classmethod
    def check_settings(cls, config: Config, given: Set[str], problems: Problems) -> None:
        """Reports settings that do not go together. `given` names those that the user set."""

    @classmethod
    def text_trainer_mismatch(cls, config: Config) -> tuple[str, str] | None:
        """The setting that a trainer of plain language models would misread, and why; or None."""
        return f"--objective {config.objective}", "it reads one feature, text"

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return TokenizerNeeds()

    # Reading and tokenizing.

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        """The layouts that a record may have, by preference. Only the settings of an `Input` may be read."""
        return [plain_text(settings.text_field)]

    def token_column(self, name: str) -> Column:
        return Column(name, self.token_dtype, holds_tokens=True)

    def columns(self) -> Schema:
        """The columns that `tokenize` gives each document. They reach `build_features` through every stage."""
        return Schema((self.token_column("text"),))

    @functools.cached_property
    def has_own_content_keys(self) -> bool:
        """Whether the job needs content keys, and they are not simply the digest and bands of the final text."""
        config = self.config
        differ = bool(config.dedupe_lines) or not self.layouts(config)[0].is_plain_text
        return differ and (wants_provenance(config) or bool(config.exclude_dataset))

    @functools.cached_property
    def schema(self) -> Schema:
        """The objective's columns, and those that the settings add."""
        own = self.columns()
        added: tuple[Column, ...] = (Column("split_hash", "<u8"),) if self.config.split_key else ()
        added += (Column("bands", f"({BANDS},)<u8"),) if self.config.near_dedupe else ()
        added += (Column(UNEDITED, "<u8"), Column(IS_MASKED, "?")) if keeps_unedited_digests(self.config) else ()
        if self.has_own_content_keys:
            added += (Column(CONTENT_KEYS, f"({count_content_keys(self.config.near_dedupe)},)<u8"),)
        kept = (KEPT_COLUMN,) if self.config.keep_fields else ()
        text = (TEXT_COLUMN,) if self.carries_text else ()
        return Schema(own.per_token + kept + text, own.per_document + added)

    def with_fixed_text(self, document: TemplatedDocument) -> str | StructuredDocument:
        """What `prepare` takes of a document that --field has made: all of it, with the template's tokens as such."""
        return document.whole(self.tokenizer.escape if isinstance(self.tokenizer, FieldTokenizer) else str)

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Any:
        """Checks one document, and returns what `tokenize` needs of it, or None if it is empty.

        All work that may raise `BadRecord` belongs here, so that the record can be named or skipped.
        """
        return document

    def tokenize(self, prepared: list[Any]) -> Tokenized:
        """The columns of a batch of prepared documents. Several threads may call this at once."""
        tokens = self.tokenizer.encode(prepared, self.token_dtype)
        return Tokenized({"text": self.with_begin_and_end(tokens)}, tokens.lengths)

    def with_begin_and_end(self, tokens: Ragged) -> Ragged:
        """Each text's tokens between the begin token and the separator. A text that has its own gets no second one."""
        if self._parses_literals and tokens.values.size:
            starts, stops = tokens.offsets[:-1], tokens.offsets[1:]
            first_ids, last_ids = tokens.values.take([starts, stops - 1], mode="clip")
            starts = starts + ((starts < stops) & self.is_own_token(first_ids, self.info.begin))
            stops = stops - ((starts < stops) & self.is_own_token(last_ids, self.info.separator))
            tokens = Ragged.of_ranges(tokens.values, starts, stops)
        return tokens.wrapped(self.info.begin, self.info.separator)

    def is_own_token(self, ids: Array, added: tuple[int, ...]) -> Array:
        """Whether each of `ids`, taken from an end of a text, is already the special token that would be `added`.

        That happens only under --on_special_token parse, or where a template of --field has the token's literal.
        """
        is_parsed = self._parses_literals and len(added) == 1
        if is_parsed and added[0] in self.info.special_tokens.values():
            return np.asarray(ids == added[0])
        return np.zeros(len(ids), bool)

    def check_counts(self, counters: Counters) -> None:
        """Raises an error if the counts from `prepare`, of a sample or the corpus, show records that conflict."""

    # Making records.

    @property
    def drops_remainder(self) -> bool:
        """Whether the tokens after the last whole window are dropped."""
        return bool(self.window) and self.config.remainder == "drop"

    def lengths_needed(self, documents: Documents) -> dict[str, tuple[int, Array]]:
        """By each setting that limits a record's length: its value, and the least that holds each document whole."""
        if not (self.has_length_limit or self.packs or self.window):
            return {}
        names = [column.name for column in self.schema.per_token if column.holds_tokens]
        return {"chunk_size": (self.chunk_size, np.max([documents.column(name).lengths for name in names], axis=0))}

    def truncate(self, documents: Documents) -> Documents:
        """The documents, each cut to what a record holds. One that has nothing left to learn gets no tokens."""
        limits = np.full(len(documents), self.chunk_size)
        names = [column.name for column in self.columns().per_token]
        return documents.with_columns({name: documents.column(name).heads(limits) for name in names})

    def pack(self, documents: Documents, key: RecordKey, counters: Counters) -> Iterator[RecordBatch]:
        """Divides a group's documents among records. Counts any tokens that it repeats in `counters["added"]`."""
        raise NotImplementedError

    @property
    @abstractmethod
    def features(self) -> dict[str, Feature]:
        """The objective's features, as the manifest describes them."""

    @abstractmethod
    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        """The features of a run of records. Counts the tokens that it inserts in `counters["added"]`."""

    @property
    def conversion(self) -> Conversion:
        """How --trainer stores the features."""
        return trainer_for(self.config).conversion(self.config.objective, self.features)

    @property
    def record_features(self) -> dict[str, Feature]:
        """The features as they are stored, with those of --keep_fields."""
        return self.conversion.stored_features(self.info, self.label_names) | kept_features(self.field_types.kept)

    def build_records(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        """The values of the features and the kept fields for a run of records, before the `conversion`."""
        features = self.build_features(records, key, counters)
        if not self.field_types.kept:
            return features
        packed = records.segments.column(KEPT_COLUMN.name)
        return {**features, **build_kept_features(self.field_types.kept, packed)}

    def written_labels(self, documents: Documents) -> Ragged:
        """The codes of the labels that each document's records will hold."""
        raise NotImplementedError

    def estimate_records(self, documents: float, tokens: float) -> float:
        """About how many records come from this number of documents and tokens."""
        return tokens / (self.window or self.chunk_size) if self.window or self.packs else documents

    # Warnings.

    @property
    def length_flags(self) -> str:
        """The flags to raise if documents are too long."""
        return "--chunk_size"

    def settings_warnings(self) -> Iterator[DatasetWarning]:
        """The warnings that follow from the settings and the tokenizer, before any work starts."""
        if self.info.context and self.chunk_size > self.info.context:
            yield DatasetWarning(
                f"--chunk_size {self.chunk_size} is more than the model's {self.info.context} positions. "
                f"To train that model, pass --chunk_size {self.info.context}."
            )

    def data_warnings(self, counters: Counters) -> Iterator[DatasetWarning]:
        """The warnings that follow from what was counted. Text of a record may go only into a warning's example."""
        yield from ()
