"""Streams that are pinned to one version of a file: they give its bytes, or say that the file has changed."""

import io
import os
from typing import IO, Any, cast

from pipeline.common.errors import DataError
from pipeline.storage import hub
from pipeline.storage.object_store import PreconditionFailed, store_of
from pipeline.storage.paths import FileInfo, is_hub, is_remote, local_info

_MIN_READ_AHEAD_BYTES = 16 << 10
_MAX_READ_AHEAD_BYTES = 4 << 20
_READ_AHEAD_GROWTH = 4
_LONGEST_GAP_BYTES = 32 << 10  # a shorter jump forward is downloaded, and counts as sequential
LOOK_BACK_BYTES = 1 << 20  # a sequential reader can go back this far without a request


def open_pinned(file: FileInfo, name: str) -> IO[bytes]:
    """A seekable stream of the file as it was listed. If it differs, opening or reading raises a DataError.

    `name` is what the error calls the file. A `file` that has no generation costs one more request.
    """
    if is_remote(file.path):
        return cast(IO[bytes], _PinnedObject(file, name))
    if is_hub(file.path):
        return cast(IO[bytes], _HubFile(file))
    return io.BufferedReader(_PinnedLocalFile(file, name))


def limit_read_ahead(stream: IO[bytes], stop: int) -> None:
    """From the offset `stop` on, a stream of an object downloads only what is read. Other streams are unaffected."""
    if isinstance(stream, _RangeStream):
        stream.read_ahead_stop = stop


def _changed(name: str) -> DataError:
    return DataError(f"{name} changed during the run", "Run the command again once nothing writes to it.")


class _PinnedLocalFile(io.FileIO):
    """A local file whose size and modification time are checked after each read, before anyone sees the bytes."""

    def __init__(self, file: FileInfo, name: str) -> None:
        super().__init__(file.path)
        self._file = file
        self._shown_name = name
        try:
            self._check()
        except DataError:
            self.close()
            raise

    def readinto(self, buffer: Any) -> int | None:
        size = super().readinto(buffer)
        self._check()
        return size

    def readall(self) -> bytes:
        content = super().readall()
        self._check()
        return content

    def _check(self) -> None:
        if not local_info(self._file.path, os.fstat(self.fileno())).has_content_of(self._file):
            raise _changed(self._shown_name)


class _RangeStream(io.BufferedIOBase):
    """A remote file, read with requests for ranges.

    The requests grow while reading is sequential, and start small again after a jump. So a long read takes few
    requests, and a look at a header or a footer downloads little. A small object is downloaded whole.
    """

    def __init__(self, file: FileInfo) -> None:
        self._file = file
        self._position = 0
        self._buffer = b""
        self._buffer_start = 0
        self._sequential_bytes = 0  # downloaded since the last jump
        self.read_ahead_stop = file.size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}[whence]
        if origin + offset < 0:
            raise OSError("a seek went before the start of the file")
        self._position = origin + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            size = self._file.size
        content = self.read1(size)
        if len(content) < size:
            content += self.read1(size - len(content))
        return content

    def read1(self, size: int = -1) -> bytes:
        content = self._bytes_here(size if size >= 0 else _MIN_READ_AHEAD_BYTES)
        self._position += len(content)
        return content

    def peek(self, size: int = 0) -> bytes:
        """The next few bytes. With this, `readline` need not read one byte at a time."""
        return self._bytes_here(io.DEFAULT_BUFFER_SIZE)

    def _bytes_here(self, size: int) -> bytes:
        """Up to `size` bytes from the position, without moving it. Makes a request only if the buffer has none."""
        if not size or self._position >= self._file.size:
            return b""
        if not 0 <= self._position - self._buffer_start < len(self._buffer):
            self._fill_buffer(size)
        offset = self._position - self._buffer_start
        return self._buffer[offset : offset + size]

    def _fill_buffer(self, size: int) -> None:
        """Downloads at least `size` bytes from the position, and more the longer reading has been sequential."""
        if self._file.size <= _MAX_READ_AHEAD_BYTES:
            self._buffer = self._download(range(self._file.size))
            return
        start = self._buffer_start + len(self._buffer)
        if not 0 <= self._position - start <= _LONGEST_GAP_BYTES:
            start = self._buffer_start = self._position
            self._buffer = b""
            self._sequential_bytes = 0
        ahead = min(_MIN_READ_AHEAD_BYTES + self._sequential_bytes * _READ_AHEAD_GROWTH, _MAX_READ_AHEAD_BYTES)
        stop = max(self._position + size, min(self._position + ahead, self.read_ahead_stop))
        span = range(start, min(stop, self._file.size))
        kept = self._buffer[-LOOK_BACK_BYTES:]
        self._buffer = kept + self._download(span)
        self._buffer_start = start - len(kept)
        self._sequential_bytes += len(span)

    def _download(self, span: range) -> bytes:
        raise NotImplementedError


class _HubFile(_RangeStream):
    """A file on the Hugging Face Hub. The commit in its path pins it."""

    def _download(self, span: range) -> bytes:
        return hub.read(self._file.path, span)


class _PinnedObject(_RangeStream):
    """An object in a bucket. Each request is conditional on its generation."""

    def __init__(self, file: FileInfo, name: str) -> None:
        super().__init__(file)
        self._store = store_of(file.path)
        self._shown_name = name
        if not file.generation:
            self._pin_current_generation()

    def _download(self, span: range) -> bytes:
        while True:
            generation = self._file.generation
            try:
                content = self._store.read(self._file.path, span, generation)
            except PreconditionFailed:
                # The same content may have been written again, as by a task that ran twice.
                self._pin_current_generation()
                if self._file.generation != generation:
                    continue
                raise _changed(self._shown_name) from None
            except FileNotFoundError:
                raise _changed(self._shown_name) from None
            if len(content) != len(span):
                raise _changed(self._shown_name)
            return content

    def _pin_current_generation(self) -> None:
        current = self._store.stat(self._file.path)
        if not current.has_content_of(self._file):
            raise _changed(self._shown_name)
        self._file = current
