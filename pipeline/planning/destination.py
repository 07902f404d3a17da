"""The output and work folders: whether they can be used, and what is there already."""

import fnmatch
import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self, cast

from pipeline import storage
from pipeline.config import Config
from pipeline.containers import shard_globs
from pipeline.containers.trainers import sidecar_names
from pipeline.errors import Problems, SettingsError, plural, quote, size_text
from pipeline.manifest import Dataset, DatasetWarning, Shard, load_dataset, manifest_path, names_in
from pipeline.storage import lock
from pipeline.storage.parallel import in_parallel


@dataclass(frozen=True)
class Destination:
    config: Config
    output: str
    work_parent: str

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config, storage.absolute(config.output_dir), storage.absolute(config.work_dir or config.output_dir))

    @property
    def work(self) -> str:
        """Always a folder of our own, so that removing it removes nothing of the user's."""
        return storage.join(self.work_parent, f".{self.config.name}.work")

    @property
    def manifest(self) -> str:
        return manifest_path(self.output, self.config.name)

    def _folders(self) -> dict[str, str]:
        return {self.work_parent: "--work_dir", self.output: "--output_dir"}

    def check_usable(self, problems: Problems) -> None:
        for folder, flag in self._folders().items():
            if storage.is_url(folder) and not storage.is_remote(folder):
                problems.add(
                    f"{flag} {storage.without_secrets(folder)} cannot be written", "Use a folder, gs:// or s3://."
                )
                continue
            with problems.gathering():
                try:
                    if storage.is_remote(folder):
                        storage.list_files(folder, f"{self.config.name}.")
                    else:
                        tempfile.TemporaryFile(dir=_nearest_existing(folder)).close()
                except OSError as error:
                    raise _unwritable(flag, folder, error) from error
        if self.config.trainer == "mesh-transformer-jax" and "zstd" in self.manifest:
            problems.add('mesh-transformer-jax takes any path with "zstd" in it for compressed', "Rename the output.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with ExitStack() as claims:
            for folder, flag in {self._identity(folder): flag for folder, flag in self._folders().items()}.items():
                try:
                    if not storage.is_remote(folder) and not os.path.isdir(folder):
                        os.makedirs(folder, exist_ok=True)
                        claims.callback(storage.delete_if_empty, folder)
                    claims.enter_context(lock.held(storage.join(folder, f".{self.config.name}.lock")))
                except OSError as error:
                    raise _unwritable(flag, folder, error) from error
            yield

    @staticmethod
    def _identity(folder: str) -> str:
        return folder if storage.is_remote(folder) else os.path.realpath(folder)

    def existing(self) -> Dataset | None:
        return load_dataset(self.manifest) if storage.stat(self.manifest) else None

    def is_up_to_date(self, existing: Dataset | None, fingerprint: str) -> bool:
        if existing is None or existing.manifest.fingerprint != fingerprint:
            return False

        def is_whole(shard: Shard) -> bool:
            found = storage.stat(existing.path(shard.path))
            # Whoever passes --overwrite may be out to mend a shard, so then the content is checked too.
            return bool(
                found
                and found.size == shard.bytes
                and (not self.config.overwrite or _sha256(found.path) == shard.sha256)
            )

        shards = [shard for split in existing.manifest.splits.values() for shard in split.shards]
        others = set(existing.manifest.all_files()) - {shard.path for shard in shards}
        return all(in_parallel(is_whole, shards)) and all(in_parallel(storage.stat, map(existing.path, others)))

    def check_free(self, existing: Dataset | None, settings: dict[str, Any], fingerprint: str | None) -> None:
        """Nothing may be replaced unasked, and no trainer's glob may find shards of two datasets."""
        name, problems = self.config.name, Problems()
        if existing and not self.config.overwrite:
            problems.add(
                f"another dataset named {quote(name)} is already in {self.config.output_dir}: "
                + _difference(existing, settings, fingerprint),
                "Pass --overwrite to replace it, or choose another --name or --output_dir.",
            )
        clashing = [
            other for other in names_in(self.output) if other.startswith(f"{name}_") or name.startswith(f"{other}_")
        ]
        for other in clashing:
            problems.add(
                f"the dataset {quote(other)} is in {self.config.output_dir}, and the glob "
                f"{min(name, other, key=len)}_* would find the shards of both",
                "Choose another --name or --output_dir.",
            )
        listed = set(existing.manifest.all_files() if existing else ())
        patterns = [*shard_globs(name), *sidecar_names(self.config), f"{name}.rejected.jsonl"]
        found = storage.list_files(self.output) + storage.list_files(storage.join(self.output, "validation"))
        relatives = (file.path[len(self.output) :].lstrip("/") for file in found)
        strays = [one for one in relatives if one not in listed and any(fnmatch.fnmatchcase(one, p) for p in patterns)]
        if strays and not clashing:
            problems.add(
                f"{self.config.output_dir} holds {plural(len(strays), 'file')} of another dataset, "
                f"which would be mixed with this one, such as {strays[0]}",
                "Remove them, or choose another --name or --output_dir. --overwrite deletes only listed files.",
            )
        problems.raise_any()

    def space_warnings(self, work_bytes: float, shard_bytes: float) -> Iterator[DatasetWarning]:
        """The shards are written in the work folder, and move from there."""
        for folder, needed in {self.output: shard_bytes, self.work_parent: work_bytes}.items():
            if not storage.is_remote(folder) and needed > (free := shutil.disk_usage(_nearest_existing(folder)).free):
                yield DatasetWarning(
                    f"This run may need about {size_text(needed)} of disk in {folder}, and {size_text(free)} is free. "
                    "Free some space, or point --work_dir and --output_dir at a larger disk."
                )


def _difference(existing: Dataset, settings: dict[str, Any], fingerprint: str | None) -> str:
    old = existing.manifest.settings
    if existing.manifest.fingerprint == fingerprint:
        return "it has these settings, but some of its files are missing or damaged"
    changed = [
        f"--{name} {_shown(old[name])}, not {_shown(value)}"[:120]
        for name, value in settings.items()
        if old.get(name, value) != value
    ]
    if changed:
        return "it was made with " + "; ".join(changed[:3])
    if not fingerprint:
        return "a stream cannot be compared with it"
    return "its tokenizer, or the path, size or modification time of an input file, has changed since"


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, []):
        return "unset"
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _sha256(path: str) -> str:
    with storage.open_read(path) as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def _nearest_existing(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _unwritable(flag: str, folder: str, error: OSError) -> SettingsError:
    return SettingsError(
        f"{flag} {folder} cannot be written: {error.strerror}", "Choose a folder that you may write to."
    )
