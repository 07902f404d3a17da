"""Input discovery: finds each input's files, and cuts them into input splits."""

import functools
import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pipeline import storage
from pipeline.common.errors import DatasetWarning, Problems, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.config import Config, Input
from pipeline.config.in_memory import InMemoryDocuments, is_documents_name
from pipeline.config.sources import TRAIN, Source, sources_of
from pipeline.config.steps import StepSpec, fields_read_by
from pipeline.datasets.manifest import EvaluationFile
from pipeline.datasets.paths import manifest_path
from pipeline.readers import streams
from pipeline.readers.discovery import CorpusFile, CorpusFiles, PathSet, check_one_split, discover
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplit, InputSplits, cut_input
from pipeline.readers.python_documents import document_blocks
from pipeline.readers.selection import UnreadFiles
from pipeline.runtime.job import Exclusions
from pipeline.storage import hub


@dataclass(frozen=True)
class FoundInput:
    """One input and its files. A stream has none until it has been copied."""

    source: Source
    files: Sequence[CorpusFile] = ()
    input_splits: Sequence[InputSplit] = ()
    is_unread_stream: bool = False
    documents: InMemoryDocuments | None = None  # of an unread `Input(documents=...)`; `source` has none

    @classmethod
    def of(cls, source: Source, files: Sequence[CorpusFile], sizes: Sizes) -> "FoundInput":
        splits = cut_input(files, source.settings, sizes)
        return cls(source, files, InputSplits.of(splits) if isinstance(files, CorpusFiles) else list(splits))

    @functools.cached_property
    def size(self) -> int:
        return sum(input_split.size for input_split in self.input_splits)


@dataclass(frozen=True)
class Corpus:
    """All of a job's inputs, in order."""

    inputs: list[FoundInput]
    unread_files: UnreadFiles = field(default_factory=UnreadFiles)
    warnings: list[DatasetWarning] = field(default_factory=list)
    step_data: dict[str, bytes] = field(default_factory=dict)  # by the step's version
    evaluation_files: dict[str, EvaluationFile] = field(default_factory=dict)  # of --decontaminate, by name
    exclusions: Exclusions = field(default_factory=Exclusions)

    @property
    def size(self) -> int:
        return sum(found.size for found in self.inputs)

    @property
    def models(self) -> dict[str, int]:
        """The size of each model that a step loads, by its version."""
        return {
            spec.version: spec.file_bytes for found in self.inputs for spec in found.source.steps if spec.file_bytes
        }

    def data_of(self, spec: StepSpec) -> bytes:
        return self.step_data[spec.version]

    @property
    def has_unread_streams(self) -> bool:
        return any(found.is_unread_stream for found in self.inputs)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would scan a growing list of files again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def find_corpus(config: Config, sizes: Sizes, problems: Problems, advises_validation: bool = True) -> Corpus:
    """Lists the files of every input. Mistakes go into `problems`, and leave their input without files.

    `advises_validation` is False for a command that has no --validation_input.
    """
    corpus = Corpus([FoundInput(source) for source in sources_of(config)])
    if not config.input_dir:
        problems.add("no input is given", "Pass --input_dir with your corpus: a folder, files or a glob.")
    entries = [*config.input_dir, *config.validation_input]
    claimed = PathSet()
    passed_over: set[tuple[object, ...]] = set()
    stream_paths: set[str] = set()
    own_files = _own_files(config)
    # Validation first: a file that both splits name is held out.
    for number in sorted(range(len(corpus.inputs)), key=lambda number: corpus.inputs[number].source.split == TRAIN):
        source = corpus.inputs[number].source
        path = source.settings.path
        if streams.is_stream(path):
            documents = source.settings.documents
            source = replace(source, settings=replace(source.settings, documents=None))
            corpus.inputs[number] = FoundInput(source, is_unread_stream=path not in stream_paths, documents=documents)
            stream_paths.add(path)
            continue
        with problems.gathering(), _read_errors_explained(path):
            if storage.is_hub(path):
                source = replace(source, settings=replace(source.settings, path=hub.pin(path)))
            discovery = discover(source.settings, claimed, own_files)
            if not discovery.files and isinstance(entries[number], Input) and not _is_like_earlier(corpus, number):
                # Other inputs have all its files, so this one is there to read them again with its own settings.
                discovery = discover(source.settings, PathSet(), own_files)
            check_one_split(source.settings, discovery, advises_validation)
            corpus.inputs[number] = FoundInput.of(source, discovery.files, sizes)
            corpus.unread_files.add(discovery.unread_files.not_yet_in(passed_over))
            corpus.warnings.extend(discovery.warnings)
    return corpus


def _is_like_earlier(corpus: Corpus, number: int) -> bool:
    """Whether an input is only one more path of an earlier one, with the same name and settings."""
    own = corpus.inputs[number].source
    earlier = (found.source for found in corpus.inputs[:number] if found.source.group == own.group)
    return any(replace(source.settings, path=own.settings.path) == own.settings for source in earlier)


@contextmanager
def _read_errors_explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Check the path and its permissions."
        if storage.is_hub(path):
            fix = "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE."
        raise SettingsError(f"input {error.filename or path} cannot be read: {error.strerror}", fix) from error


def _own_files(config: Config) -> set[str]:
    """The files of this run that may lie among the inputs. Its manifest's path stands for its shards."""
    output = config.output_dir if storage.is_url(config.output_dir) else os.path.realpath(config.output_dir)
    named = (os.path.realpath(path) for path in (config.log_file, config.exclude_ids, *config.add_tokens[:1]) if path)
    return {manifest_path(output, config.name), *named}


def copy_streams(
    corpus: Corpus, config: Config, sizes: Sizes, documents: Iterable[Any], folder: str, limit: int | None
) -> Corpus:
    """The corpus in which each stream is a file in `folder`, of about `limit` bytes at most.

    `documents` are those of `run(documents=...)`.
    """
    inputs = list(corpus.inputs)
    for number, found in enumerate(inputs):
        if not found.is_unread_stream:
            continue
        settings = found.source.settings
        if is_documents_name(settings.path):
            fields = Fields(config, settings, step_fields=fields_read_by(found.source.filters))
            given = found.documents.take(settings.path) if found.documents else documents
            blocks = document_blocks(given, fields.names, fields.reads_all, settings.path)
            settings = replace(settings, input_format="jsonl", input_encoding="utf-8", records_field=None)
        else:
            blocks = streams.stream_blocks(settings.path)
        if settings.path == streams.STDIN and not (settings.input_format or settings.document_delimiter):
            settings = replace(settings, input_format="jsonl")
        copy = streams.save_stream(settings.path, blocks, storage.join(folder, str(number)), limit)
        inputs[number] = FoundInput.of(replace(found.source, settings=settings), [copy], sizes)
    return replace(corpus, inputs=inputs)
