"""Reads the corpus again, to show the dropped documents whose places a manifest has."""

import itertools
import json
from collections.abc import Iterator

import msgspec

from pipeline.common.errors import BadRecord, Problems, SettingsError, printable
from pipeline.common.sizes import Sizes
from pipeline.common.texts import LongText
from pipeline.config import Config, Input
from pipeline.datasets.manifest import EXCLUDED, DroppedSample, Manifest
from pipeline.planning.inputs import FoundInput, find_corpus
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplitReader
from pipeline.readers.records import ReadContext, SkippedRecord
from pipeline.runtime.accounting import REASONS_OF_DROP_LISTS

_TEXT_CHARACTERS = 300
_RECORD_CHARACTERS = 2000


def dropped_texts(manifest: Manifest) -> dict[DroppedSample, str]:
    """The start of each sample's record. Each input is read as far as its last sample."""
    if any(sample.record is None for sample in manifest.dropped_samples):
        raise SettingsError(
            "--dropped needs the places of the dropped documents, which release 1.1 did not store",
            "Make the dataset again with --overwrite.",
        )
    config = _reading_settings(manifest)
    problems = Problems()
    corpus = find_corpus(config, Sizes(), problems)
    texts = {}
    shown = manifest.dropped_samples
    if manifest.excluded_ids:  # a document that was dropped any sooner may be a listed one, or its copy
        shown = [sample for sample in shown if sample.reason in set(REASONS_OF_DROP_LISTS) - {EXCLUDED}]
    for number, group in itertools.groupby(shown, lambda sample: sample.input):
        paths = [found for found in corpus.inputs if found.source.group == number]
        if not paths or number >= len(manifest.inputs):  # the manifest lists only so many
            continue
        listed = manifest.inputs[number]
        files = sum(len(found.files) for found in paths)
        if (files, sum(found.size for found in paths)) != (
            listed.files,
            listed.bytes,
        ):
            raise SettingsError(
                f"--dropped reads the corpus again, and input {printable(listed.title)} is missing or has changed",
                "Run in the folder in which the dataset was made, with its corpus. A stream cannot be read again.",
            )
        samples = {sample.record: sample for sample in group}
        records = itertools.chain.from_iterable(_records(found, config) for found in paths)
        for position, record in enumerate(records):
            if position in samples:
                texts[samples.pop(position)] = _shown(record)
            if not samples:
                break
    return texts


def _reading_settings(manifest: Manifest) -> Config:
    """The settings that decide which records the inputs hold."""
    names = {"input_dir", "validation_input", "objective", "max_record_bytes", "name", *Input.__dataclass_fields__}
    names = names - {"repeat"} | {"output_format"}  # which must go with the objective
    settings = {name: value for name, value in manifest.settings.items() if name in names}
    try:
        return msgspec.convert(settings, Config)
    except msgspec.ValidationError as error:
        raise SettingsError(f"the manifest's settings are damaged: {error}", "Leave --dropped out.") from error


def _records(found: FoundInput, config: Config) -> Iterator[object]:
    settings = found.source.settings
    for input_split in found.input_splits:
        fields = Fields(config, settings, step_fields=None)
        for records in InputSplitReader(input_split, ReadContext(settings, fields, config.max_record_bytes)):
            yield from records.values


def _shown(record: object) -> str:
    if isinstance(record, LongText):
        record = next(record.pieces, "")
    if isinstance(record, BadRecord | SkippedRecord):
        return str(record) if isinstance(record, BadRecord) else ""
    if isinstance(record, dict):
        return _shortened("\n".join(f"{name}: {_shown(value)}" for name, value in record.items()), _RECORD_CHARACTERS)
    text = record if isinstance(record, str) else json.dumps(record, ensure_ascii=False, default=str)
    return _shortened(text.lstrip(), _TEXT_CHARACTERS)


def _shortened(text: str, characters: int) -> str:
    start = text[:characters].encode("utf-8", "replace").decode()  # JSON can spell lone surrogates
    return start + ("…" if len(text) > characters else "")
