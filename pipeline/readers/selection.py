"""Decides by their names which files are read, and counts those that are not."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from pipeline.common.errors import printable
from pipeline.config import Input
from pipeline.config.input_formats import INPUT_FORMATS
from pipeline.datasets.containers import CONTAINERS
from pipeline.datasets.paths import SUFFIX, VALIDATION_SPLIT
from pipeline.datasets.trainers import SIDECAR_SUFFIXES, shard_ending_pattern
from pipeline.readers.compression import SUFFIXES as COMPRESSED

_FORMAT_OF_EXTENSION = {extension: name for name, known in INPUT_FORMATS.items() for extension in known.extensions}

# Reasons to leave a file unread. The manifest stores them.
UNKNOWN_KIND = "of unknown kind"
NOT_INCLUDED = "not matching --include"
METADATA = "README, licence or metadata"
TOKENIZED = "already tokenized"
EXCLUDED = "matching --exclude"
OWN_OUTPUT = "our own output"
HELD_OUT = "held out from training"

STDIN_NAME = "<stdin>"
GIVE_THE_TEXT = "Give the text that the token ids were made from."

# Metadata that may be large without being taken for data.
_LARGE_METADATA = r"(tokenizer|vocab)\.json|(vocab|merges)\.txt|cache-[0-9a-f]{16}\w*\.arrow|_(common_)?metadata"
_METADATA_NAME = re.compile(
    r"((readme|licen[cs]e)([-_][a-z]{2,7}(-[\d.]+)?|\.[a-z]{2}(-[a-z]{2})?(?=\.))?"
    r"|copying|notice|changelog|citation|authors|(md5|sha\d+)sums?|checksums?)(\.(md|txt|rst|cff|html?))?"
    r"|(dataset_infos?|dataset_dict|dataset-metadata|state|meta|metadata|features|croissant|config"
    rf"|tokenizer_config|special_tokens_map|added_tokens)\.json|_success|{_LARGE_METADATA}"
)
_LARGEST_README = 100_000
_NAMES_KEPT = 5
_OWN_SUFFIXES = (SUFFIX, ".rejected.jsonl", ".report.html", ".dropped.html", *SIDECAR_SUFFIXES)
_OWN_FILE = re.compile(f".+({'|'.join(map(re.escape, _OWN_SUFFIXES))})")
_OWN_TABLE = re.compile(r"\.documents/(provenance-\d+\.parquet|_index-[\w-]+-\d+)$")
_VALIDATION_FOLDER = re.compile(rf"(?<![^/]){VALIDATION_SPLIT}/$")
_TFRECORD = re.compile(r".*\.(tfrecords?|tfrec|tf_record)((\.gz)?-\d+(-of-\d+)?)?(\.(zlib|zz|z))?", re.DOTALL)
_ARRAY_RECORD = re.compile(r".*\.array_?records?(-\d+(-of-\d+)?)?", re.DOTALL)
_TFDS_SIDECAR = re.compile(r".+\.(labels\.txt|image\.json|text\.(subwords|tokens))")
_SHARD_EXTENSIONS = [
    extension
    for container in CONTAINERS.values()
    if not container.holds_text
    for extension in (container.name, container.extension, *container.other_extensions)
]
# Much quicker to rule out than a whole name.
_SHARD_EXTENSION = re.compile(rf"\.({'|'.join(map(re.escape, _SHARD_EXTENSIONS))})")
_TEXT_EXTENSIONS = "|".join(
    re.escape(extension)
    for container in CONTAINERS.values()
    if container.holds_text
    for extension in (container.extension, *container.other_extensions)
)
_TEXT_SHARD_ENDING = re.compile(rf"_\d{{5,}}_\d+\.({_TEXT_EXTENSIONS})$")
# Other tools name their shards in the same ways.
_SHARD = re.compile(rf"(?P<folder>.*/)(?P<dataset>[^/]+)({shard_ending_pattern()})", re.DOTALL)
_INDEX = re.compile(r"(?P<folder>.*/)(?P<dataset>[^/]+)\.index/(?P<shard>.+)\.idx", re.DOTALL)


@dataclass
class UnreadFiles:
    """The files that were not read: how many for each reason, and some of their names."""

    counts: dict[str, int] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)  # the first few, by reason
    suspect_bytes: int = 0  # in files that may have been meant as data
    suspect: str = ""  # the first of them

    def note(self, reason: str, name: str, size: int = 0) -> None:
        """Counts one file."""
        is_large = size > _LARGEST_README and not re.fullmatch(_LARGE_METADATA, name.rpartition("/")[2])
        file = UnreadFiles({reason: 1}, {reason: [printable(name)]})
        if reason == UNKNOWN_KIND or (reason == METADATA and is_large):
            file.suspect_bytes = size
            file.suspect = printable(name)
        self.add(file)

    def by_reason(self) -> dict[str, dict[str, object]]:
        """The counts and names as the manifest stores them."""
        return {reason: {"count": count, "examples": self.names[reason]} for reason, count in self.counts.items()}

    def not_yet_in(self, listed: set[tuple[object, ...]]) -> "UnreadFiles":
        """These, less the reasons for which another input passed over the same files. Adds the rest to `listed`."""
        keys = {reason: (reason, count, *self.names[reason]) for reason, count in self.counts.items()}
        counts = {reason: count for reason, count in self.counts.items() if keys[reason] not in listed}
        listed.update(keys.values())
        return replace(self, counts=counts, names={reason: self.names[reason] for reason in counts})

    def add(self, other: "UnreadFiles") -> None:
        """Adds the counts of files that come after these."""
        if other.counts:
            self.counts = dict(Counter(self.counts) + Counter(other.counts))
            self.suspect_bytes += other.suspect_bytes
            self.suspect = self.suspect or other.suspect
            for reason, names in other.names.items():
                self.names[reason] = (self.names.get(reason, []) + names)[:_NAMES_KEPT]


def why_unread(relative: str, settings: Input, selected: bool = False, in_archive: bool = False) -> str | None:
    """The reason to leave a file in a folder or an archive unread, or None if it is to be read.

    Args:
        relative: Its path, relative to the input or the archive.
        settings: The input.
        selected: Whether --include matched its archive, so that it need not match the file.
        in_archive: Whether it is a member of an archive.
    """
    name = relative.rpartition("/")[2].lower()
    reason = why_unwanted(relative)
    if reason:
        return reason
    if matches(relative, settings.exclude):
        return EXCLUDED
    included = matches(relative, settings.include)
    if settings.include and not (included or selected):
        return NOT_INCLUDED
    if is_metadata_name(name) and name not in (pattern.lower() for pattern in settings.include or ()):
        return METADATA
    # lm_dataformat's archives hold a document in each member, whose name may have no extension.
    is_readable = format_by_name(name) or included or settings.input_format or (in_archive and "." not in name)
    return None if is_readable else UNKNOWN_KIND


def why_unwanted(relative: str) -> str | None:
    """The reason to leave a file or folder unread whatever the settings are, or None."""
    for name in relative.split("/"):
        if name == "__MACOSX" or (name.startswith(".") and name not in (".", "..")):
            return "hidden"
        if name.endswith(".tokenizer") or _OWN_FILE.fullmatch(name):
            return OWN_OUTPUT
    return OWN_OUTPUT if _OWN_TABLE.search(relative) else None


def matches(relative: str, patterns: Sequence[str] | None) -> bool:
    """Whether some pattern matches the whole relative path, its end, or a folder on the way."""
    for pattern in patterns or ():
        pattern = pattern.removeprefix("./").replace("**/", "*").rstrip("/")
        literal = pattern.replace("[", "[[]")  # brackets may be part of a name
        if any(fnmatch.fnmatchcase(f"/{relative}/", f"*/{form}/*") for form in (pattern, literal)):
            return True
    return False


def format_by_name(name: str) -> str | None:
    """The format that a name promises. "unnamed" is a compressed file whose content must tell."""
    if name == STDIN_NAME:
        return "text"  # unless planning has set --input_format, as it does without --document_delimiter
    name = name.rpartition("/")[2].lower()
    is_compressed = name.endswith(COMPRESSED)
    if is_compressed:
        name = name.rpartition(".")[0]
    if ".tf" in name and _TFRECORD.fullmatch(name):
        return "tfrecord"
    if ".array" in name and _ARRAY_RECORD.fullmatch(name):
        return "array_record"
    _, dot, extension = name.rpartition(".")
    if is_compressed and (not dot or not extension.isalpha()):
        return "unnamed"
    kind = _FORMAT_OF_EXTENSION.get(extension) if dot else None
    if kind and INPUT_FORMATS[kind].is_always_compressed and not is_compressed:
        return None
    return kind


def is_tfrecord_name(name: str) -> bool:
    return ".tf" in name.lower() and format_by_name(name) == "tfrecord"  # the first test is for speed


def holds_examples(name: str) -> bool:
    """Whether a name is that of a TFRecord or an ArrayRecord file."""
    return is_tfrecord_name(name) or (".array" in name.lower() and format_by_name(name) == "array_record")


def is_metadata_name(name: str) -> bool:
    """Whether a file's name is that of a README, a licence or metadata."""
    return _METADATA_NAME.fullmatch(name.lower()) is not None


def own_shards(paths: Iterable[str], manifests: set[str]) -> set[str]:
    """The shards of tokens among `paths` that this tool wrote: their dataset's manifest is one of `manifests`."""
    shards = set()
    for path in paths:
        shard = _SHARD.fullmatch(path) if _SHARD_EXTENSION.search(path) else None
        if shard:
            folders = (shard["folder"], _VALIDATION_FOLDER.sub("", shard["folder"]))
            if any(folder + shard["dataset"] + SUFFIX in manifests for folder in folders):
                shards.add(path)
        # An index tells its shard, whose own name may not hold the dataset's.
        index = _INDEX.fullmatch(path) if path.endswith(".idx") else None
        if index and index["folder"] + index["dataset"] + SUFFIX in manifests:
            shards |= {path, index["folder"] + index["shard"]}
    return shards


def text_shards(paths: Iterable[str], manifests: set[str]) -> dict[str, tuple[str, bool]]:
    """The shards of --objective text among `paths`, each with its manifest's path and whether it is held out."""
    shards = {}
    for path in paths:
        ending = _TEXT_SHARD_ENDING.search(path)
        if not ending:
            continue
        beside = path[: ending.start()] + SUFFIX
        folder, _, name = beside.rpartition("/")
        above = _VALIDATION_FOLDER.sub("", f"{folder}/") + name
        if beside in manifests:
            shards[path] = (beside, False)
        elif above in manifests:
            shards[path] = (above, True)
    return shards


def tfds_sidecars(paths: Sequence[str]) -> set[str]:
    """The files that TFDS keeps beside its shards, such as the names of the labels, which would pass for text."""
    folders = {path.rpartition("/")[0] for path in paths if holds_examples(path)}
    return {path for path in paths if path.rpartition("/")[0] in folders and _TFDS_SIDECAR.fullmatch(path)}
