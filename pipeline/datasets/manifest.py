"""The manifest: a dataset's table of contents. Its presence means that the dataset is complete."""

import itertools
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Annotated, Any

import msgspec

from pipeline import storage
from pipeline.common.documents import Feature
from pipeline.common.errors import DataError, DatasetWarning, SettingsError, printable
from pipeline.datasets.paths import SUFFIX, VALIDATION_SPLIT, is_inside_folder, manifest_path

FORMAT_VERSION = 3  # the highest that this release reads
TOKENS_FORMAT_VERSION = 2  # what it writes where earlier releases can read the dataset
RESTORE = "Restore what is damaged from a copy, or make the dataset again with --overwrite."
EXCLUDED = "excluded"  # the reason of --exclude_ids
IN_EXCLUDED_DATASET = "in_excluded_dataset"
# What starts the labels of --objective relation_extraction, whose records number each kind apart.
ENTITY = "entity:"
RELATION = "relation:"
_MAX_DEPTH = 16  # of a manifest's lists and objects; ours reach 6


@dataclass(frozen=True)
class Shard:
    """One file of records. Its paths are relative to the dataset's folder."""

    path: str
    records: int
    bytes: int
    sha256: str
    index: str | None = None
    index_sha256: str | None = None  # older manifests lack it


@dataclass(frozen=True)
class Split:
    """The shards of one split, in order."""

    records: int
    shards: list[Shard]

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)


@dataclass(frozen=True)
class TableFile:
    """One Parquet file of NAME.documents/, sorted by its first column."""

    path: str
    holds: str  # DOCUMENTS: rows of the table; BY_ID, DIGESTS or a split's name: an index into it
    rows: int
    first: int  # in its first column
    last: int
    bytes: int
    sha256: str


@dataclass(frozen=True)
class DocumentCounts:
    """The accounting of documents: read = kept + skipped."""

    read: int
    kept: int
    skipped: dict[str, int]  # by reason
    truncated: int
    repeats: int


@dataclass(frozen=True)
class Edits:
    """What one step did to the text, in documents that were kept or were dropped later."""

    documents: int  # that it changed
    characters_removed: int  # by which some of them became shorter
    characters_added: int  # by which the others became longer


@dataclass(frozen=True)
class ScoreDistribution:
    """The scores that one step gave, to the documents that it kept and to those that it dropped."""

    step: str
    field: str
    documents: int
    percentiles: dict[str, float]  # rounded down


@dataclass(frozen=True)
class TokenCounts:
    """The accounting of tokens: encoded + added = written + dropped. Padding is on neither side."""

    encoded: int
    added: int
    written: int
    dropped: int
    padding: int
    added_by_reason: dict[str, int]
    dropped_by_reason: dict[str, int]
    with_loss: int | None = None  # of those written, where records have a loss mask; older manifests lack it


@dataclass(frozen=True)
class SavedTokenizer:
    """The tokenizer that made the ids, of which the dataset holds a copy at `path`."""

    path: str
    name: str
    kind: str
    library: str
    vocab_size: int
    roles: dict[str, int]  # the ids of special tokens, by "bos", "eos" and so on
    pad: int
    separator: list[int]
    begin: list[int]
    added_token_matches: dict[str, int]
    hub_commit: str | None = None  # if it came from the Hugging Face Hub
    engine: str | None = None  # the library that encoded: `library`, or that of --tokenizer_engine


@dataclass(frozen=True)
class InputShare:
    """The counts of one input: what it held, and what it gave to its split."""

    path: str
    split: str
    repeat: float | None
    files: int
    bytes: int
    documents: int
    text_bytes: int
    tokenized: int
    tokens: int
    share: float
    read: int = 0  # documents; 0 in the first release's manifests
    skipped: dict[str, int] = field(default_factory=dict)  # by reason, in the order of the steps that skip them
    weight: float | None = None  # with --weights: the share that was asked for
    epochs: float | None = None  # and its tokens over those that it had to train on
    name: str | None = None  # if it was given one; `path` then lists all that share it

    @property
    def title(self) -> str:
        return self.name or self.path


@dataclass(frozen=True)
class DroppedSample:
    """Where a skipped document is in the corpus. No file of a dataset holds its text."""

    input: int  # its position in `inputs`
    reason: str
    record: int | None = None  # the number of its input's records before it; release 1.1 did not store it
    detail: str = ""  # such as the rule that it broke
    file: str = ""  # if it was skipped before its tokens were stored
    counted_in: str = ""  # "line", "row" or "item"
    number: int = 0


@dataclass(frozen=True)
class EvaluationFile:
    """One file of --decontaminate."""

    path: str
    texts: int
    too_short: int  # of those, to match anything
    hits: int = 0  # the documents that were dropped for sharing text with it


@dataclass(frozen=True)
class ExcludedDataset:
    """One dataset of --exclude_dataset."""

    path: str  # as it was given
    manifest: str  # a whole path
    fingerprint: str
    documents: int  # that its records hold


@dataclass(frozen=True)
class ExcludedIds:
    """How many different ids --exclude_ids lists, and how many of them no document has."""

    version: str  # a hash of the ids
    listed: int
    unmatched: int
    examples: list[str]  # the first of those


@dataclass(frozen=True)
class UnreadFileGroup:
    """The files among the inputs that were not read, for one reason."""

    count: int
    examples: list[str]


@dataclass(frozen=True)
class CorpusStatistics:
    """Figures about the text and its tokens."""

    text_bytes: int
    tokenized: int
    unknown_tokens: int
    bytes_lost: int
    surrogates_replaced: int
    special_token_literals: dict[str, int]
    document_lengths: list[tuple[int, int]]  # the least length of a power-of-two bin, and its count
    commonest_tokens: list[tuple[int, int]]  # an id, and an estimate of its count


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The content of NAME.manifest.json. The fields are its keys, in order; reading ignores any others."""

    format_version: int = TOKENS_FORMAT_VERSION
    name: str
    fingerprint: str
    output_format: str = "tfrecord"
    compression: str
    documents: DocumentCounts
    edited: dict[str, Edits] = field(default_factory=dict)  # by step
    scores: list[ScoreDistribution] = field(default_factory=list)
    tokens: TokenCounts
    tokenizer: SavedTokenizer | None  # None for text that was made without one: every count of tokens is then of bytes
    features: dict[str, Feature]  # as they are stored
    converted_from: dict[str, Feature] = field(default_factory=dict)  # the objective's, if a trainer stores others
    labels: list[str] = field(default_factory=list)  # the names of the classes, by id
    label_counts: dict[str, dict[str, int]] = field(default_factory=dict)  # by split, then by name
    unlabelled: dict[str, int] = field(default_factory=dict)  # examples, by split
    entity_types: list[str] = field(default_factory=list)  # by id, for relation_extraction
    predicates: list[str] = field(default_factory=list)  # the same
    spans: dict[str, int] = field(default_factory=dict)  # of characters: "read", "cut_a_token", and those left out
    settings: dict[str, Any]
    inputs: list[InputShare]
    passed_over: dict[str, UnreadFileGroup]  # by reason
    warnings: list[DatasetWarning]
    statistics: CorpusStatistics
    decontamination: list[EvaluationFile] = field(default_factory=list)
    excluded_datasets: list[ExcludedDataset] = field(default_factory=list)
    excluded_ids: ExcludedIds | None = None
    dropped_samples: list[DroppedSample] = field(default_factory=list)
    versions: dict[str, str]
    files: list[str]  # all but the shards, their indexes and the manifest
    splits: dict[str, Split]
    provenance: list[TableFile] = field(default_factory=list)  # their paths are among `files` too

    @property
    def objective(self) -> str:
        return str(self.settings.get("objective", "lm"))

    @property
    def holds_text(self) -> bool:
        return self.objective == "text"

    @property
    def holds_relations(self) -> bool:
        return self.objective == "relation_extraction"

    @property
    def label_ids(self) -> list[int]:
        """The id that each of `labels` has in the records."""
        kinds = [name.startswith(RELATION) and self.holds_relations for name in self.labels]
        counts = {kind: itertools.count() for kind in kinds}
        return [next(counts[kind]) for kind in kinds]

    @property
    def unit(self) -> str:
        """What the counts of tokens count."""
        return "token" if self.tokenizer else "byte"

    @property
    def saved_tokenizer(self) -> SavedTokenizer:
        """The tokenizer, for a caller that cannot do without it."""
        if self.tokenizer is None:
            raise SettingsError(
                f'dataset "{self.name}" holds text, and was made with no tokenizer', "Leave --encoder_path out."
            )
        return self.tokenizer

    @property
    def kept_fields(self) -> list[str]:
        """The features that --keep_fields copied from the input."""
        kept = set(self.settings.get("keep_fields", ()))
        return [name for name in self.features if name in kept]

    @property
    def own_features(self) -> dict[str, Feature]:
        """The objective's features, before any trainer converted them, and without the kept fields."""
        kept = self.kept_fields
        return self.converted_from or {name: feature for name, feature in self.features.items() if name not in kept}

    def all_shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def all_files(self) -> list[str]:
        """Every file of the dataset but the manifest itself."""
        shards = self.all_shards()
        return [*(shard.path for shard in shards), *(shard.index for shard in shards if shard.index), *self.files]

    def as_dict(self) -> dict[str, Any]:
        """The manifest as `json.load` gives it from the stored file."""
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self)))  # which turns tuples into lists
        for split in plain["splits"].values():
            for shard in split["shards"]:
                for key in ("index", "index_sha256"):
                    if shard[key] is None:
                        del shard[key]
        for entry in plain["inputs"]:
            if entry["name"] is None:
                del entry["name"]
            if entry["weight"] is None:
                del entry["weight"], entry["epochs"]
        for feature in (*plain["features"].values(), *plain["converted_from"].values()):
            del feature["bounds"], feature["class_names"]
        for key in ("converted_from", "scores", "excluded_datasets", "excluded_ids"):
            if not plain[key]:
                del plain[key]
        for sample in plain["dropped_samples"]:
            sample["text"] = ""  # format versions 1 and 2 have this key
        if not self.provenance:
            del plain["provenance"]
        if not self.spans:
            del plain["spans"]
        if not self.holds_relations:
            del plain["entity_types"], plain["predicates"]
        if not self.label_counts:
            del plain["labels"], plain["label_counts"], plain["unlabelled"]
        return plain

    def as_bytes(self) -> bytes:
        """The content of the stored file."""
        return json.dumps(self.as_dict(), indent=1).encode() + b"\n"


@dataclass(frozen=True)
class Dataset:
    """A finished dataset: where it is, and its manifest."""

    folder: str
    manifest: Manifest

    def path(self, relative: str) -> str:
        return storage.join(self.folder, relative)


def names_under(prefix: str, labels: Sequence[str]) -> list[str]:
    """The labels that start with `ENTITY`, or with `RELATION`, without it."""
    return [name.removeprefix(prefix) for name in labels if name.startswith(prefix)]


def reason_text(reason: str) -> str:
    """A reason as it is shown. A user's function keeps the spelling of its name, MODULE:FUNCTION."""
    return printable(reason) if ":" in reason else reason.replace("_", " ")


def document_name(document_id: str | None, file: str, line: int | None) -> str:
    """A document's name for `trace --id`: its id, else FILE:LINE, or FILE if that is the whole document."""
    if document_id is not None:
        return document_id
    return file if line is None else f"{file}:{line}"


def names_in(folder: str) -> list[str]:
    """The names of the datasets in a folder."""
    files = [posixpath.basename(file.path) for file in storage.list_files(folder)]
    return [name.removesuffix(SUFFIX) for name in files if name.endswith(SUFFIX)]


def find_dataset(path: str) -> Dataset:
    """Opens the dataset at `path`, which is a manifest, or a folder that holds exactly one."""
    path = storage.absolute(path)
    if path.endswith(SUFFIX) and storage.stat(path):
        return load_dataset(path)
    if storage.is_file(path):
        raise SettingsError(f"{path} is a file, not a dataset", f"Give the dataset's folder, or its NAME{SUFFIX}.")
    names = names_in(path)
    if not names:
        raise SettingsError(
            f"{path} is not a dataset: there is no NAME{SUFFIX}",
            "Give a dataset's folder or manifest. If its run was interrupted, run that command again first.",
        )
    if len(names) > 1:
        raise SettingsError(
            f"{path} holds several datasets: {', '.join(names)}", f"Name one, as in {manifest_path(path, names[0])}."
        )
    return load_dataset(manifest_path(path, names[0]))


def existing_dataset(folder: str, name: str) -> Dataset | None:
    """Opens the dataset of this name in a folder, if there is one."""
    path = manifest_path(folder, name)
    return load_dataset(path) if storage.stat(path) else None


def load_dataset(path: str) -> Dataset:
    """Opens the dataset whose manifest is at `path`."""
    fix = "Restore it from a copy, or remove the dataset's files and make it again."
    try:
        stored = json.loads(storage.read_bytes(path))
        if stored["format_version"] > FORMAT_VERSION:
            raise DataError(
                f"{path} has format version {stored['format_version']}, and this release reads up to {FORMAT_VERSION}",
                "Upgrade tfrecord-pipeline.",
            )
        manifest = msgspec.convert(stored, Manifest)
        flaw = next(_flaws(manifest), None)
        if flaw:
            raise ValueError(flaw)
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else printable(str(error))
        raise DataError(f"{path} is damaged, or is not a manifest of ours: {reason}", fix) from error
    for relative in [manifest.name, *manifest.all_files(), *(file.path for file in manifest.provenance)]:
        if not is_inside_folder(relative):
            raise DataError(f"{path} lists {relative!r}, which is not a path inside its folder", fix)
    return Dataset(posixpath.dirname(path) or ".", manifest)


class _ReadSettings(msgspec.Struct):
    """The stored settings that readers act on. Any other is only shown or compared."""

    objective: str = "lm"
    packing: str | None = None
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    keep_fields: tuple[str, ...] = ()


def _flaws(manifest: Manifest) -> Iterator[str]:
    """The values that have the right type and that no run can have written. Wrong sums are left for `verify`."""
    yield from _impossible_values(manifest, ("$",))
    msgspec.convert(manifest.settings, _ReadSettings)
    if manifest.compression not in ("none", "gzip", "zstd"):
        yield "its compression is unknown"
    if [name for name in manifest.splits if not re.fullmatch(VALIDATION_SPLIT, name)] != ["train"]:
        yield "its splits are not train and any validation"
    dtypes = ("int64", "float64", "bool", "bytes") if manifest.holds_text else ("int64", "float32", "bytes")
    if manifest.holds_text:
        if manifest.features.get("text") != Feature(1, "bytes"):
            yield "it has no feature of text"
    elif not any(feature.counted for feature in manifest.features.values()):
        yield "no feature is counted"
    elif manifest.tokenizer is None:
        yield "it has no tokenizer"
    for name, feature in manifest.features.items():
        if feature.dtype not in (("int64",) if feature.counted or feature.token_ids else dtypes):
            yield f"feature {name} cannot have its dtype"
        if feature.length == 0:
            yield f"feature {name} has no length"
        if feature.nonzero_unless_padding not in (None, *manifest.features):
            yield f"the padding of feature {name} is told by no feature"
    labelled = {"entities", "relations"} if manifest.holds_relations else {"label_ids"}
    if manifest.label_counts and not ("train" in manifest.label_counts and labelled <= manifest.own_features.keys()):
        yield "its label counts are not those of its records"
    if any(name not in counts for counts in manifest.label_counts.values() for name in manifest.labels):
        yield "a label has no count"
    if (manifest.tokens.with_loss or 0) > manifest.tokens.written:
        yield "more tokens have a loss than were written"


def _impossible_values(value: Any, keys: tuple[object, ...]) -> Iterator[str]:
    """The numbers under `keys` that are negative or over 64 bits, as no count, share, id or key can be."""
    if len(keys) > _MAX_DEPTH:
        raise RecursionError
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _impossible_values(item, (*keys, key))
    elif isinstance(value, int | float) and keys[1] != "settings" and not 0 <= value < 2**63:
        yield f"the number at `{'.'.join(map(str, keys))}` is out of range"
