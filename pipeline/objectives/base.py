"""The base class of the objectives: all that the settings, the stages and the viewers ask of one."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import BANDS, Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.errors import DatasetWarning, Problems, SettingsError, quote
from pipeline.common.ragged import Array, Ragged
from pipeline.common.sizes import Sizes
from pipeline.common.texts import StructuredDocument
from pipeline.config import Config
from pipeline.objectives.kept_fields import KEPT_COLUMN, build_kept_features, kept_features
from pipeline.objectives.layouts import FieldTypes, RecordLayout, plain_text
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo, TokenizerNeeds

DEFAULT_CHUNK_SIZE = 2048
TEXT_SETTINGS = ("text_field", "document_delimiter")  # the shared settings of objectives that read plain text


class ShownFeature(NamedTuple):
    """One feature of token ids that is about to be shown, and what is known around it."""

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

    def room(self, lengths: Sequence[int]) -> int:
        """The tokens that a record has for one document, given the lengths of its features of token ids."""
        return sum(lengths)


class RecordKey(NamedTuple):
    """Where in the dataset a run of records is. Randomness is drawn from this, never from how the work was cut."""

    split: int
    group: int = 0  # in which they were packed
    record: int = 0  # the number of the first: in its group, or for windows in its split

    def numbers(self, count: int) -> Array:
        """The numbers of so many records, as a column that broadcasts against their positions."""
        return np.arange(self.record, self.record + count)[:, None]


class Tokenized(NamedTuple):
    """A batch of documents, just tokenized."""

    columns: Mapping[str, Ragged | Array]  # all that the schema declares
    text_lengths: Array  # for --minimum_size: the tokens of each, without those that were put around its text


class Objective(ABC):
    """What the records train: the settings, the fields that are read, the documents' columns and the features.

    The defaults suit plain text, with one record for each document. Set `window` if each record is the next so many
    tokens of the stream. Set `packs`, and write `pack`, if records are put together from chosen segments.
    """

    display: ClassVar[Display]
    setting_names: ClassVar[tuple[str, ...]] = ()  # the settings that it takes, of those that not every objective does
    packings: ClassVar[tuple[str, ...]] = ()  # the values of --packing; the first is the default
    can_split: ClassVar[bool] = False  # whether it takes --on_too_long split
    usual_on_too_long: ClassVar[str] = "skip"  # the default of that flag
    has_labels: ClassVar[bool] = False  # whether its layout has the role "label", and it writes `written_labels`
    has_tags: ClassVar[bool] = False  # whether that is a list, with a label for each part of the text

    window: int | None = None
    has_length_limit = False  # whether a document must fit one record, and so `truncate` is needed
    # Whether a document is a string, and only its tokens are kept, so that a long one may be done in pieces.
    is_plain_text = True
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
        self.label_names = self.field_types.label_names  # all of them only in the copy from `with_labels`
        self.info = info
        self.tokenizer = tokenizer
        self.sizes = sizes
        self.packing = self.packing_of(config)
        self.on_too_long = config.on_too_long or self.usual_on_too_long
        self.packs = self.packing == "best_fit"
        self.chunk_size = config.chunk_size or min(info.context or DEFAULT_CHUNK_SIZE, DEFAULT_CHUNK_SIZE)
        self.token_dtype = "<u2" if info.vocab_size <= 1 << 16 else "<u4"
        self.is_plain_text = self.is_plain_text and not config.keep_fields
        self.set_up()
        if taken := [name for name in config.keep_fields if name in self.features]:
            raise SettingsError(
                f"--keep_fields {quote(taken[0])} is also a feature of --objective {config.objective}",
                "Leave it out, or rename the field in the input.",
            )

    def with_labels(self, names: tuple[str, ...]) -> Self:
        """A copy that knows the dataset's classes, as it must to build features."""
        knowing = copy.copy(self)
        knowing.label_names = names
        return knowing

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
    def schema(self) -> Schema:
        """The objective's columns, and those that the settings add."""
        own = self.columns()
        added: tuple[Column, ...] = (Column("split_hash", "<u8"),) if self.config.split_key else ()
        added += (Column("bands", f"({BANDS},)<u8"),) if self.config.near_dedupe else ()
        kept = (KEPT_COLUMN,) if self.config.keep_fields else ()
        return Schema(own.per_token + kept, own.per_document + added)

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Any:
        """The work on one document that may raise `BadRecord`. It returns None for an empty document."""
        return document

    def tokenize(self, prepared: list[Any]) -> Tokenized:
        """The columns of a batch of prepared documents. Several threads may call this at once."""
        tokens = self.tokenizer.encode(prepared, self.token_dtype)
        return Tokenized({"text": self.with_begin_and_end(tokens)}, tokens.lengths)

    def with_begin_and_end(self, tokens: Ragged) -> Ragged:
        """Each text's tokens between the begin token and the separator. A text that has its own gets no second one."""
        if self.config.on_special_token == "parse" and tokens.values.size:
            starts, stops = tokens.offsets[:-1], tokens.offsets[1:]
            first_ids, last_ids = tokens.values.take([starts, stops - 1], mode="clip")
            starts = starts + ((starts < stops) & self.is_own_token(first_ids, self.info.begin))
            stops = stops - ((starts < stops) & self.is_own_token(last_ids, self.info.separator))
            tokens = Ragged.of_ranges(tokens.values, starts, stops)
        return tokens.wrapped(self.info.begin, self.info.separator)

    def is_own_token(self, ids: Array, added: tuple[int, ...]) -> Array:
        """Whether each id at an end of a text is a parsed literal of the special token that is to be `added` there."""
        is_special = len(added) == 1 and added[0] in self.info.special_tokens.values()
        return np.isin(ids, added if is_special and self.config.on_special_token == "parse" else ())

    def check_counts(self, counters: Counters) -> None:
        """Raises an error if what `prepare` counted, in a sample or in the whole corpus, does not go together."""

    # Making records.

    @property
    def drops_remainder(self) -> bool:
        """Whether the tokens after the last whole window are dropped."""
        return bool(self.window) and self.config.remainder == "drop"

    def truncate(self, documents: Documents) -> Documents:
        """The documents, each cut to what a record holds. One that has nothing left to learn gets no tokens."""
        limits = np.full(len(documents), self.chunk_size)
        names = [column.name for column in self.columns().per_token]
        return documents.with_columns({name: documents.column(name).heads(limits) for name in names})

    def pack(self, documents: Documents, key: RecordKey, counters: Counters) -> Iterator[RecordBatch]:
        """Shares a group's documents out among records. Counts the tokens that it uses again in `counters["added"]`."""
        raise NotImplementedError

    @property
    @abstractmethod
    def features(self) -> dict[str, Feature]:
        """The objective's features, as the manifest describes them."""

    @abstractmethod
    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        """The features of a run of records. Counts the tokens that it inserts in `counters["added"]`."""

    @property
    def record_features(self) -> dict[str, Feature]:
        """The objective's features, and those of --keep_fields."""
        return self.features | kept_features(self.field_types.kept)

    def build_records(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        """The values of `record_features` for a run of records."""
        features = self.build_features(records, key, counters)
        if not self.field_types.kept:
            return features
        packed = records.segments.column(KEPT_COLUMN.name)
        return {**features, **build_kept_features(self.field_types.kept, packed)}

    def written_labels(self, documents: Documents) -> Ragged:
        """The codes of the labels that each document's records will hold."""
        raise NotImplementedError

    def estimate_records(self, documents: float, tokens: float) -> float:
        """About how many records so many documents and tokens give."""
        return tokens / (self.window or self.chunk_size) if self.window or self.packs else documents

    # Warnings.

    @property
    def length_flags(self) -> str:
        """The flags to raise if documents are too long."""
        return "--chunk_size"

    def settings_warnings(self) -> Iterator[str]:
        """What is known to be amiss before any work starts."""
        if self.info.context and self.chunk_size > self.info.context:
            yield (
                f"--chunk_size {self.chunk_size} is more than the model's {self.info.context} positions. "
                f"To train that model, pass --chunk_size {self.info.context}."
            )

    def data_warnings(self, counters: Counters) -> Iterator[str]:
        """What the counters show to be amiss."""
        yield from ()

    def warnings_with_examples(self, counters: Counters) -> Iterator[DatasetWarning]:
        """Those of the counters' warnings that show something of the records, which only an example may hold."""
        yield from ()


AnyObjective = Objective
