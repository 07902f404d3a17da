"""The first half of planning: finds the corpus, loads the tokenizer and tries a sample. Writes nothing."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pipeline import storage
from pipeline.config import Config
from pipeline.config.sources import Source, sources_of
from pipeline.errors import Problems, SettingsError
from pipeline.manifest import DatasetWarning, manifest_path
from pipeline.objectives.base import Objective
from pipeline.planning.sampling import QUICK, THOROUGH, Sample, take_sample
from pipeline.readers import read_once
from pipeline.readers.discovery import CorpusFile, discover
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplit, cut_into_splits
from pipeline.readers.python_documents import document_blocks
from pipeline.readers.selection import PassedOver
from pipeline.stats import warnings as findings
from pipeline.stats.token_statistics import Statistics

_MAX_INPUTS_SAMPLED = 16


@dataclass
class Corpus:
    """The lists go by input."""

    sources: list[Source]
    files: list[list[CorpusFile]]
    units: list[list[InputSplit]]
    samples: list[Sample]
    unread_streams: list[int] = field(default_factory=list)
    passed_over: PassedOver = field(default_factory=PassedOver)
    findings: list[DatasetWarning] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(file.size for files in self.files for file in files)

    def set_files(self, number: int, files: list[CorpusFile]) -> None:
        self.files[number], self.units[number] = files, list(cut_into_splits(files, self.sources[number].settings))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would scan a growing list of files again and again, and find no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def own_manifest(config: Config) -> str:
    """Where this run's manifest goes. After an interrupted commit, its shards are there without it."""
    folder = config.output_dir if storage.is_url(config.output_dir) else os.path.realpath(config.output_dir)
    return manifest_path(folder, config.name)


@_collector_paused()
def find_corpus(config: Config, problems: Problems) -> Corpus:
    sources = sources_of(config)
    corpus = Corpus(sources, [[] for _ in sources], [[] for _ in sources], [Sample() for _ in sources])
    if not config.input_dir:
        problems.add("no input is given", "Pass --input_dir with your corpus: a folder, files or a glob.")
    taken, own_files = (
        set[str](),
        {os.path.realpath(path) for path in (config.log_file, *config.add_tokens[:1]) if path},
    )
    own_files.add(own_manifest(config))
    # Validation first: a file that both splits name is held out.
    for number, source in sorted(enumerate(sources), key=lambda numbered: -numbered[1].split):
        path = source.settings.path
        if read_once.is_stream(path):
            if path not in taken:
                corpus.unread_streams.append(number)
            taken.add(path)
            continue
        with problems.gathering():
            try:
                found = discover(source.settings, taken, own_files)
                corpus.set_files(number, found.files)
            except OSError as error:
                raise SettingsError(
                    f"input {error.filename or path} cannot be read: {error.strerror}",
                    "Check the path and its permissions.",
                ) from error
            corpus.passed_over.add(found.passed_over)
            corpus.findings += [DatasetWarning(found.warning)] if found.warning else []
    return corpus


def read_streams(corpus: Corpus, config: Config, documents: Iterable[Any], folder: str, limit: int | None) -> None:
    for number in corpus.unread_streams:
        settings = corpus.sources[number].settings
        if settings.path == read_once.DOCUMENTS:
            blocks = document_blocks(documents, Fields(config.objective, settings, config.split_key).names)
            settings = replace(settings, input_format="jsonl", input_encoding="utf-8")
        else:
            blocks = read_once.stream_blocks(settings.path)
        if settings.path == read_once.STDIN and not settings.input_format:
            settings = replace(settings, input_format="text" if settings.document_delimiter else "jsonl")
        corpus.sources[number] = replace(corpus.sources[number], settings=settings)
        corpus.set_files(
            number, [read_once.save_stream(settings.path, blocks, storage.join(folder, str(number)), limit)]
        )


def sample_corpus(corpus: Corpus, numbers: list[int], objective: Objective, problems: Problems) -> Statistics:
    """Of very many inputs some are sampled, and the others are taken to be like them."""
    statistics, effort = Statistics(objective), THOROUGH if objective.config.dry_run else QUICK
    numbers = [number for number in numbers if corpus.units[number]]
    chosen = numbers[:: -(-len(numbers) // _MAX_INPUTS_SAMPLED) or 1]
    effort = replace(effort, units=max(2, effort.units // max(1, len(chosen))))
    for number in numbers:
        units, size = corpus.units[number], sum(unit.size for unit in corpus.units[number])
        if number in chosen:
            like = take_sample(units, corpus.sources[number].settings, objective, statistics, effort, problems), size
            corpus.samples[number] = like[0]
        else:
            figures = (like[0].documents, like[0].text_bytes, like[0].tokens, like[0].seconds)
            corpus.samples[number] = Sample(*(figure * size / max(1, like[1]) for figure in figures))  # type: ignore[arg-type]
    texts = [text for number in chosen for text in corpus.samples[number].texts]
    corpus.findings += [found for found in findings.about_sample(objective, texts) if found not in corpus.findings]
    return statistics
