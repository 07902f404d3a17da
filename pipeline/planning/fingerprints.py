"""Fingerprints: the hashes by which a rerun knows that a dataset, or its tokens, can be reused."""

import importlib.metadata
import importlib.util
import platform
from collections.abc import Mapping
from dataclasses import replace

import pipeline
from pipeline.common.compressed_list import batched
from pipeline.common.hashing import ContentHash, fingerprint, json_bytes
from pipeline.config import DECLARATIONS, Config
from pipeline.config.sources import split_names, wants_provenance
from pipeline.datasets.containers import CONTAINERS
from pipeline.objectives.base import Objective
from pipeline.planning.inputs import Corpus
from pipeline.readers.streams import without_copy_path
from pipeline.stages.commit.manifest import dataset_settings

# Paths are left out, because what their files hold is hashed.
_PATH_SETTINGS = {
    *("input_dir", "validation_input", "encoder_path", "add_tokens", "chat_template", "decontaminate", "labels"),
    *("exclude_dataset", "exclude_ids"),
}
_FILES_HASHED_AT_ONCE = 1 << 18
_LIBRARIES = ("apache-beam", "tokenizers", "sentencepiece", "ftfy", "jinja2", "numpy")


def versions(engine: str | None = None) -> dict[str, str]:
    """The versions that may decide a shard's bytes. `engine` is that of `TokenizerInfo`."""
    extractor = "resiliparse" if importlib.util.find_spec("resiliparse") else None  # any file may hold web pages
    libraries = {name: importlib.metadata.version(name) for name in (*_LIBRARIES, engine, extractor) if name}
    return {"tfrecord-pipeline": pipeline.__version__, "python": platform.python_version(), **libraries}


def container_versions(config: Config) -> dict[str, str]:
    """The versions that may decide a shard's bytes, but not its tokens."""
    return {name: importlib.metadata.version(name) for name in CONTAINERS[config.output_format].libraries}


def release_of(used_versions: Mapping[str, str]) -> str:
    """The release that made a dataset, such as "2.0". Its patches give the same records."""
    return used_versions.get("tfrecord-pipeline", "").rpartition(".")[0]


def dataset_fingerprint(config: Config, corpus: Corpus, objective: Objective) -> str:
    """The hash of all that decides a dataset. A rerun that arrives at the stored one has nothing to do."""
    inputs = ContentHash()
    for found in corpus.inputs:
        source = found.source
        inputs.update(json_bytes(replace(source, settings=replace(source.settings, path=".", decontaminate=None))))
        entries = ((file.path, file.size, file.version) for file in map(without_copy_path, found.files))
        for batch in batched(entries, _FILES_HASHED_AT_ONCE):
            inputs.update(b"".join(map(json_bytes, batch)))
    for dataset, digest_files in zip(corpus.exclusions.datasets, corpus.exclusions.digest_files, strict=True):
        inputs.update(json_bytes([dataset.fingerprint, *(file.sha256 for file in digest_files)]))
    inputs.update(corpus.exclusions.ids_version.encode())
    settings = {
        name: value for name, value in dataset_settings(config, objective).items() if name not in _PATH_SETTINGS
    }
    tokenizer = replace(objective.info, name="", hub_commit=None, engine=None)
    return fingerprint(
        release_of(versions()),
        settings,
        split_names(config),  # which may come from paths
        objective.label_names,
        bool(config.chat_template),
        tokenizer,
        inputs.digest().hex(),
    )


def tokens_key(config: Config, objective: Objective, used_versions: dict[str, str]) -> str:
    """The hash of all that decides an input split's token files, apart from the input itself."""
    names = [name for name, declared in DECLARATIONS.items() if declared.invalidates == "tokens"]
    settings = {name: getattr(config, name) for name in names}
    settings["provenance"] = wants_provenance(config)  # the tokenize stage then lists each record's source
    settings["field_types"] = objective.field_types
    tokenizer = replace(objective.info, name="", pad=0, context=None, hub_commit=None)
    return fingerprint(settings, bool(config.chat_template), tokenizer, used_versions, str(objective.schema.row))
