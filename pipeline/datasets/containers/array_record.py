"""ArrayRecord as a container: `tf.train.Example` records in the random-access format that Grain prefers.

Google's library writes and reads the files. It takes only paths, so a shard passes through a temporary file on its way
to the staging folder, or from an object store.
"""

import errno
import functools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from pipeline import storage
from pipeline.common.documents import Features
from pipeline.common.errors import DataError, SettingsError, plural
from pipeline.common.ragged import Ragged
from pipeline.datasets.containers import example
from pipeline.datasets.containers.base import RecordBytesContainer, Writable
from pipeline.datasets.containers.shard_reader import Payload, RecordBytesReader
from pipeline.datasets.manifest import RESTORE

# Grain needs groups of one. The options are stored in the file, so none may depend on the machine.
_WRITER_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"
_READER_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"  # uses no threads, which a fork would lose
_READER_BUFFER_BYTES = 32 << 10
_COPY_BYTES = 4 << 20
_MAX_OPEN_SHARDS = 512  # half of the usual limit on open files


class ArrayRecordReader(RecordBytesReader):
    """Reads through the library, which checks each record's hash and does not tell its offset."""

    checks = "every checksum, count, shape and id; the array-record library read every record"

    _file: storage.FileInfo  # after `prepare`

    def prepare(self) -> None:
        self._file = self.require_intact()
        with self._opening():
            self._check_count(_kept_open(self._file, os.getpid()))

    def payload(self, number: int) -> Payload:
        with self._opening():
            opened = _kept_open(self._file, os.getpid())
        return self._payload_in(opened, number)

    def payloads(self, start: int, stop: int) -> Iterator[Payload]:
        self.require_intact()
        with self._opening():
            opened = _open(self.path)
        self._check_count(opened)
        for number in range(start, stop):
            yield self._payload_in(opened, number)

    def scan_payloads(self, file: IO[bytes]) -> Iterator[Payload | DataError]:
        with self._opening():
            opened = _open_copy(file) if storage.is_remote(self.path) else _open_local(self.path)
        self._check_count(opened)
        for number in range(self.shard.records):
            try:
                yield self._payload_in(opened, number)
            except DataError as error:
                yield error

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            detail = f" ({error})" if str(error) else ""
            raise DataError(f"{self.path} is cut off, or its index is damaged{detail}", RESTORE) from error

    def _check_count(self, opened: Any) -> None:
        if opened.num_records() != self.shard.records:
            found = plural(opened.num_records(), "record")
            raise DataError(f"{self.path} has {found}, and the manifest says {self.shard.records:,}", RESTORE)

    def _payload_in(self, opened: Any, number: int) -> Payload:
        try:
            [data] = opened.read([number])
        except RuntimeError as error:
            raise self.damaged(number, None, str(error)) from error
        return Payload(number, None, data)


class ArrayRecordContainer(RecordBytesContainer):
    """Uncompressed shards, each with its index inside it."""

    name = "array_record"
    extension = "array_record"
    reader = ArrayRecordReader
    why_no_compression = "its readers open shards at any offset"
    why_no_write_index = "it always has an index of its own"
    framing_bytes = 64
    shard_bytes = None
    least_shard_bytes = 128 << 10  # the library pads a file to whole blocks
    libraries = ("array-record",)

    @classmethod
    def check_installed(cls) -> None:
        _library()

    def encode(self, features: Features) -> Ragged:
        return example.serialise(features)

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        with tempfile.NamedTemporaryFile(dir=scratch, suffix=".tmp") as file:
            with _system_errors(scratch):
                _write_file(file.name, blocks)
            while data := file.read(_COPY_BYTES):
                shard.write(data)


def payloads_in(file: str | IO[bytes]) -> Iterator[bytes]:
    """The records of any ArrayRecord file, given as a local path or a stream. Raises `RuntimeError` for damage."""
    opened = _open_local(file) if isinstance(file, str) else _open_copy(file)
    for _ in range(opened.num_records()):
        yield opened.read()


def _write_file(path: str, blocks: Iterable[Ragged]) -> None:
    writer = _library().ArrayRecordWriter(os.fsencode(path), _WRITER_OPTIONS)
    try:
        for block in blocks:
            for number in range(len(block)):
                writer.write(block[number].tobytes())
    except BaseException:
        with suppress(RuntimeError):  # the first error says more
            writer.close()
        raise
    writer.close()


@functools.lru_cache(_MAX_OPEN_SHARDS)
def _kept_open(file: storage.FileInfo, process: int) -> Any:
    """One reader for each version of a file, in each process. Opening takes hundreds of times as long as a read."""
    return _open(file.path)


def _open_local(path: str) -> Any:
    """The library's reader of a local file. Raises `RuntimeError` if its index cannot be read."""
    name = os.fsencode(path)  # the library takes no string that is not UTF-8
    reader = _library().ArrayRecordReader(name, _READER_OPTIONS, file_reader_buffer_size=_READER_BUFFER_BYTES)
    if not reader.ok():
        with _system_errors(path):
            reader.close()  # which raises the error that opening did not
    return reader


def _open_copy(file: IO[bytes]) -> Any:
    """The library's reader of a temporary copy of a stream. The copy has no name, and goes with the reader."""
    _library()  # before a long download
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(file, copy, _COPY_BYTES)
        copy.flush()
        return _open_local(copy.name)


def _open(path: str) -> Any:
    if not storage.is_remote(path):
        return _open_local(path)
    with storage.open_read(path) as file:
        return _open_copy(file)


def _library() -> Any:
    try:
        from array_record.python import array_record_module
    except ImportError as error:
        raise SettingsError(
            "ArrayRecord shards need the array-record package, which is not installed",
            "Run: pip install 'array-record>=0.10'",
        ) from error
    return array_record_module


@contextmanager
def _system_errors(path: str) -> Iterator[None]:
    """Turns the library's report of a failed system call, such as on a full disk, back into an `OSError`."""
    try:
        yield
    except RuntimeError as error:
        for code in errno.errorcode:
            if f"() failed: {os.strerror(code)};" in str(error):
                raise OSError(code, os.strerror(code), path) from error
        raise
