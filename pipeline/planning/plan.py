"""The second half of planning: names the job by what decides its result, and saves it for the workers."""

import importlib.metadata
import platform
from dataclasses import replace
from typing import Any

import pipeline
from pipeline import storage
from pipeline.config import Config
from pipeline.hashing import ContentHash, fingerprint, json_bytes
from pipeline.objectives.base import Objective
from pipeline.planning.destination import Destination
from pipeline.planning.estimate import estimate
from pipeline.planning.inputs import Corpus
from pipeline.runtime.job import Job
from pipeline.runtime.stage import step_names
from pipeline.settings.declaration import declarations
from pipeline.stages.tokenize.stage import EncodeTask
from pipeline.stats.build_manifest import dataset_settings
from pipeline.tokenization.prepare import PreparedTokenizer

# What these name is in the fingerprint, so how they are spelled need not be.
_PATH_SETTINGS = ("input_dir", "validation_input", "encoder_path", "add_tokens", "chat_template")


def _public(entry: Any) -> Any:
    return storage.without_secrets(entry) if isinstance(entry, str) else replace(entry, path=_public(entry.path))


def without_secrets(config: Config) -> Config:
    inputs = {name: [_public(entry) for entry in getattr(config, name)] for name in ("input_dir", "validation_input")}
    return replace(config, beam_options=(), encoder_path=_public(config.encoder_path), **inputs)  # type: ignore[arg-type]


def versions() -> dict[str, str]:
    libraries = ("apache-beam", "tokenizers", "sentencepiece", "ftfy", "jinja2", "numpy")
    found = {name: importlib.metadata.version(name) for name in libraries}
    return {"tfrecord-pipeline": pipeline.__version__, "python": platform.python_version(), **found}


def make_job(corpus: Corpus, objective: Objective, destination: Destination) -> Job:
    config, tokenizer = without_secrets(objective.config), objective.tokenizer
    nameless, files = replace(tokenizer, name=""), ContentHash()
    fields = tokenizer.fingerprint_fields()
    for source, own in zip(corpus.sources, corpus.files, strict=True):
        # A stream's copy is known by its content, wherever the work folder is.
        entries = [("" if file.version.startswith("content ") else file.path, file.size, file.version) for file in own]
        files.update(json_bytes([replace(source.settings, path="."), source.split, source.repeat, entries]))
    settings = {
        name: value for name, value in dataset_settings(config, objective).items() if name not in _PATH_SETTINGS
    }
    dataset = fingerprint(settings, bool(config.chat_template), fields, files.digest().hex())
    encoding = {
        name: getattr(config, name) for name, declared in declarations(config).items() if declared.changes == "tokens"
    }
    steps = step_names(config, corpus.sources, objective, estimate(corpus, objective).spool_bytes)
    used = versions()
    encoding_key = fingerprint(encoding, bool(config.chat_template), replace(nameless, pad=0, context=None), used)
    return Job(
        config=config,
        sources=[replace(source, settings=_public(source.settings)) for source in corpus.sources],
        source_files=[(len(own), sum(file.size for file in own)) for own in corpus.files],
        tokenizer=tokenizer,
        output=destination.output,
        work=destination.work,
        fingerprint=dataset,
        encoding_key=encoding_key,
        run_key=fingerprint(dataset, used, steps),
        steps=steps,
        passed_over=corpus.passed_over,
        findings=corpus.findings,
        versions=used,
    )


def save_job(job: Job, corpus: Corpus, tokenizer: PreparedTokenizer) -> str:
    """Returns the path of the job file. Workers load this copy of the tokenizer, and never call the Hub."""
    folder = job.path(job.own_folder)
    with storage.create(storage.join(folder, "units.jsonl")) as file:
        for number, units in enumerate(corpus.units):
            file.writelines(json_bytes(EncodeTask(number, unit)) + b"\n" for unit in units)
    for name, content in tokenizer.saved_files.items():
        storage.write_bytes(storage.join(folder, "tokenizer", name), content)
    storage.write_bytes(storage.join(folder, "encoder"), tokenizer.model)
    storage.write_bytes(path := storage.join(folder, "job.json"), json_bytes(job))
    return path
