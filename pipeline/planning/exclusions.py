"""Opens the datasets of --exclude_dataset, and reads the list of --exclude_ids."""

import csv
import gzip
import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline import storage
from pipeline.common.errors import DataError, DatasetWarning, Problems, SettingsError, plural, printable
from pipeline.common.hashing import content_digest
from pipeline.config import Config
from pipeline.datasets.manifest import RESTORE, Dataset, ExcludedDataset, TableFile, find_dataset
from pipeline.datasets.paths import DIGESTS, manifest_path
from pipeline.planning.inputs import Corpus
from pipeline.readers import blocks
from pipeline.runtime.job import Exclusions
from pipeline.runtime.work_files import look_up
from pipeline.stages.exclude.listed import LINES_SUFFIX, id_keys

_LONGEST_ID = 1 << 16
_JSON = re.compile(r'\[\s*(["{]|\d+\s*,|$)|\{\s*("|$)')
_ONE_A_LINE = "Save the ids as UTF-8 text, one a line."


def with_exclusions(corpus: Corpus, config: Config, problems: Problems) -> Corpus:
    """The corpus with what is to be excluded from it. The list of ids travels to the workers as a step's data does."""
    datasets: list[ExcludedDataset] = []
    digest_files = []
    for path in config.exclude_dataset:
        with problems.gathering():
            dataset = find_dataset(path)
            manifest = manifest_path(dataset.folder, dataset.manifest.name)
            _check_comparable(path, dataset, config)
            corpus.warnings.extend(_masking_warnings(path, dataset, corpus))
            digest_files.append(_digest_files(dataset))
            documents = sum(file.rows for file in digest_files[-1])
            datasets.append(ExcludedDataset(path, manifest, dataset.manifest.fingerprint, documents))
    version = ""
    if config.exclude_ids:
        with problems.gathering():
            keys, lines = _read_ids(config.exclude_ids)
            version = content_digest(keys).hex()
            corpus.step_data.update({version: keys, version + LINES_SUFFIX: lines})
    return replace(corpus, exclusions=Exclusions(datasets, digest_files, version))


def _check_comparable(path: str, dataset: Dataset, config: Config) -> None:
    manifest = dataset.manifest
    flag = f"--exclude_dataset {printable(path)}"
    output = config.output_dir
    if manifest.name == config.name and _resolved(dataset.folder) == _resolved(output):
        raise SettingsError(f"{flag} is the dataset that this run writes", "Choose another --name or --output_dir.")
    near = f" --near_dedupe --near_dedupe_threshold {config.near_dedupe_threshold}" if config.near_dedupe else ""
    remake = f"Run its command again with --overwrite --provenance{near}"
    if not any(file.holds == DIGESTS for file in manifest.provenance):
        raise SettingsError(f"{flag} has no digests of its documents", f"{remake}.")
    if config.near_dedupe and not manifest.settings.get("near_dedupe"):
        raise SettingsError(
            f"{flag} was made without --near_dedupe, and so has no bands by which to find near-copies",
            f"{remake}. Or leave --near_dedupe out here, to skip only exact copies.",
        )
    threshold = manifest.settings.get("near_dedupe_threshold")
    if config.near_dedupe and threshold != config.near_dedupe_threshold:
        raise SettingsError(
            f"{flag} has the bands of another --near_dedupe_threshold",
            f"{remake}. Or pass --near_dedupe_threshold {printable(str(threshold))} here.",
        )


def _masking_warnings(path: str, dataset: Dataset, corpus: Corpus) -> Iterator[DatasetWarning]:
    """A dataset stores no digest of a text from before `pii` or a function, which would give away what they hid."""
    own_steps = {spec.reason for found in corpus.inputs for spec in found.source.steps}
    for step, edits in dataset.manifest.edited.items():
        if (step == "pii" or ":" in step) and step not in own_steps:
            yield DatasetWarning(
                f"--filter {printable(step)} edited {plural(edits.documents, 'document')} for {printable(path)}, "
                "which knows them only as edited. Pass the filters that it had, or they may be repeated here."
            )


def _resolved(folder: str) -> str:
    return storage.absolute(folder) if storage.is_url(folder) else os.path.realpath(folder)


def _digest_files(dataset: Dataset) -> list[TableFile]:
    """The files of a dataset's index of digests, with whole paths."""
    files = [
        replace(file, path=dataset.path(file.path)) for file in dataset.manifest.provenance if file.holds == DIGESTS
    ]
    for file, found in zip(files, look_up([file.path for file in files]), strict=True):
        if found is None or found.size != file.bytes:
            raise DataError(f"--exclude_dataset: {printable(file.path)} is missing or damaged", RESTORE)
    return files


def _read_ids(path: str) -> tuple[bytes, bytes]:
    """The sorted keys of the different ids in a file, and its lines with gzip, from which to show those not found."""
    keys = [np.empty(0, np.int64)]
    compressed = io.BytesIO()
    with gzip.GzipFile(fileobj=compressed, mode="wb", compresslevel=1, mtime=0) as lines:
        for ids in filter(None, _id_lines(path)):
            if len(keys) == 1:
                _check_is_list(path, ids[0])
            keys.append(id_keys(ids))
            lines.write("\n".join([*ids, ""]).encode())
    ordered = np.concatenate(keys)
    keys.clear()
    ordered.sort()
    return ordered[np.diff(ordered, prepend=-1) != 0].tobytes(), compressed.getvalue()


def _id_lines(path: str) -> Iterator[list[str]]:
    """The lines of a file that are not blank, a block at a time."""
    flag = f"--exclude_ids {printable(path)}"
    try:
        with storage.open_read(path) as file:
            for lines in blocks.lines(blocks.as_utf8(path, blocks.blocks_of(file), None), _LONGEST_ID):
                if None in lines:
                    raise SettingsError(f"{flag} has a line that is too long for an id", _ONE_A_LINE)
                # Files that were joined have a byte-order mark in the middle.
                stripped = (line.decode().lstrip("\ufeff").strip() for line in lines if line)
                yield list(filter(None, stripped))
    except OSError as error:
        raise SettingsError(f"{flag} cannot be read: {error.strerror or error}", "Check the path.") from error
    except (UnicodeDecodeError, DataError) as error:
        raise SettingsError(f"{flag} is neither UTF-8, nor UTF-16 with a byte-order mark", _ONE_A_LINE) from error


def _check_is_list(path: str, first_line: str) -> None:
    """Refuses a file of which no line would match, and whose lines may hold the very text that is to go."""
    if _JSON.match(first_line):
        raise SettingsError(f"--exclude_ids {printable(path)} is JSON", _ONE_A_LINE)
    is_csv = path.lower().endswith(".csv") and any(
        len(next(csv.reader([first_line], delimiter=mark))) > 1 for mark in ",;"
    )
    if is_csv or "\t" in first_line:
        raise SettingsError(f"--exclude_ids {printable(path)} is a table of several columns", _ONE_A_LINE)
