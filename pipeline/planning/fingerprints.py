"""The hashes that name a dataset and its tokens by what decides them.

A dataset's fingerprint is stored, and a rerun must arrive at the same one in every later release. So a setting that
the first release did not have enters it only when it is not at its default.
"""

import importlib.metadata
import itertools
import platform
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

import pipeline
from pipeline.compressed_list import batched
from pipeline.config import DECLARATIONS, Config
from pipeline.config.sources import Source, wants_provenance
from pipeline.containers import CONTAINERS
from pipeline.hashing import ContentHash, fingerprint, json_bytes
from pipeline.objectives.base import AnyObjective
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.readers.read_once import without_copy_path
from pipeline.settings.declaration import defaults
from pipeline.stats.build_manifest import dataset_settings

# What these name is in the fingerprint, so how they are spelled need not be.
_PATH_SETTINGS = {
    *("input_dir", "validation_input", "encoder_path", "add_tokens", "chat_template", "decontaminate", "labels"),
}
_FIRST_RELEASE_SETTINGS = {
    *("path", "name", "chunk_size", "include", "exclude", "text_field", "input_format", "input_encoding"),
    *("document_delimiter", "on_bad_record", "max_bad_records", "max_record_bytes", "ftfy", "wikitext_detokenize"),
    *("minimum_size", "separator", "bos", "pad_token", "on_special_token", "reuse_unused_tokens", "model_vocab_size"),
    *("objective", "packing", "remainder", "on_too_long", "messages_field", "prompt_field", "completion_field"),
    *("inputs_field", "targets_field", "target_length", "noise_density", "mean_span_length", "masked_lm_prob"),
    *("max_predictions_per_seq", "whole_word_mask", "shuffle", "seed", "dedupe", "repeat", "max_tokens"),
    *("validation_fraction", "split_key", "files_per", "num_shards", "trainer", "write_dataset_config"),
    *("write_index", "compression"),
}
_FILES_HASHED_AT_ONCE = 1 << 18
_LIBRARIES = ("apache-beam", "tokenizers", "sentencepiece", "ftfy", "jinja2", "numpy")


def versions(engine: str | None = None) -> dict[str, str]:
    """The versions that may decide a shard's bytes. `engine` is that of `TokenizerInfo`."""
    libraries = {name: importlib.metadata.version(name) for name in (*_LIBRARIES, engine) if name}
    return {"tfrecord-pipeline": pipeline.__version__, "python": platform.python_version(), **libraries}


def container_versions(config: Config) -> dict[str, str]:
    """The versions that may decide a shard's bytes, but not its tokens."""
    return {name: importlib.metadata.version(name) for name in CONTAINERS[config.output_format].libraries}


def dataset_fingerprint(config: Config, corpus: Corpus, objective: AnyObjective) -> str:
    files = ContentHash()
    for one in corpus.inputs:
        for piece in _input_as_json(one):
            files.update(piece)
        if one.source.weight:
            files.update(json_bytes(one.source.weight))
    settings = {
        name: value for name, value in dataset_settings(config, objective).items() if name not in _PATH_SETTINGS
    }
    if objective.label_names:
        settings["labels"] = objective.label_names
    tokenizer = objective.info.fingerprint_fields()
    return fingerprint(_without_later_defaults(settings), bool(config.chat_template), tokenizer, files.digest().hex())


def _input_as_json(one: FoundInput) -> Iterator[bytes]:
    """An input's settings and files as one JSON array, in pieces."""

    def entries() -> Iterator[tuple[str, int, str]]:
        return ((file.path, file.size, file.version) for file in map(without_copy_path, one.files))

    head = [_source_settings(one.source), one.source.split, one.source.repeat]
    if len(one.files) <= _FILES_HASHED_AT_ONCE or not all(map(_is_utf8, itertools.chain([head], entries()))):
        yield json_bytes([*head, list(entries())])  # a name that is not UTF-8 changes how all are spelled
        return
    opening = json_bytes([*head, []]).removesuffix(b"]]")
    for number, batch in enumerate(batched(entries(), _FILES_HASHED_AT_ONCE)):
        yield (b"," if number else opening) + json_bytes(batch)[1:-1]
    yield b"]]"


def _is_utf8(value: object) -> bool:
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return False
    return True


def tokens_key(config: Config, objective: AnyObjective, used_versions: dict[str, str]) -> str:
    """The hash of all that decides an input split's token files, but for the input itself."""
    settings = {name: getattr(config, name) for name, declared in DECLARATIONS.items() if declared.changes == "tokens"}
    settings["provenance"] = wants_provenance(config)  # the tokenize stage then lists each record's source
    settings["field_types"] = objective.field_types
    tokenizer = replace(objective.info, name="", pad=0, context=None, hub_commit=None)
    return fingerprint(settings, bool(config.chat_template), tokenizer, used_versions, str(objective.schema.row))


def _source_settings(source: Source) -> dict[str, Any]:
    settings = _without_later_defaults(vars(source.settings) | {"path": ".", "decontaminate": ()})
    return settings | {"filter": source.filters} if source.filters else settings


def _without_later_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    usual = defaults(Config)
    return {
        name: value
        for name, value in settings.items()
        if name in _FIRST_RELEASE_SETTINGS or json_bytes(value) != json_bytes(usual.get(name))
    }
