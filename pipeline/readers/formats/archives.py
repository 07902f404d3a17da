"""tar and zip. Members are read in the archive's order, as streams: none is written to disk under its name."""

import errno
import functools
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from pipeline.common.errors import FETCH_AGAIN, DataError, printable
from pipeline.config.input_formats import ARCHIVES
from pipeline.readers import selection
from pipeline.readers.blocks import BLOCK_BYTES, as_stream, blocks_of
from pipeline.readers.discovery import check_mostly_read
from pipeline.readers.records import InputRecords, ReadableFile, ReadContext

_MAX_DEPTH = 3
_MAX_TAR_HEADER_BYTES = 1 << 20

ReadMember = Callable[[ReadableFile, ReadContext], Iterator[InputRecords]]


class _Member(NamedTuple):
    """An entry of an archive, other than a folder."""

    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a link or a device


def read_tar(file: ReadableFile, context: ReadContext, read_member: ReadMember) -> Iterator[InputRecords]:
    """The records of a tar archive's members."""
    return _read_members(file, context, read_member, _tar_members(file))


def read_zip(file: ReadableFile, context: ReadContext, read_member: ReadMember) -> Iterator[InputRecords]:
    """The records of a zip archive's members."""
    return _read_members(file, context, read_member, _zip_members(file))


def _read_members(
    file: ReadableFile, context: ReadContext, read_member: ReadMember, members: Iterator[_Member]
) -> Iterator[InputRecords]:
    """The records of the members that are data. Raises an error if most of what looks like data is left unread."""
    if file.depth >= _MAX_DEPTH:
        raise DataError(f"{file.name}: archives are nested deeper than {_MAX_DEPTH}", "Unpack the outer ones first.")
    unread_files = selection.UnreadFiles()
    files_read = 0
    bytes_read = 0
    for member in members:
        name = printable(f"{file.name}/{member.name.removeprefix('./')}")
        is_archive = selection.format_by_name(member.name) in ARCHIVES
        reason = selection.why_unread(member.name, context.settings, file.selected or is_archive, in_archive=True)
        if reason or not member.open:
            unread_files.note(reason or "not a regular file", name, member.size)
            continue
        selected = file.selected or selection.matches(member.name, context.settings.include)
        yield from read_member(
            ReadableFile(name, _content(name, member), selected=selected, depth=file.depth + 1), context
        )
        files_read += 1
        bytes_read += member.size
    context.unread_files.add(unread_files)
    if unread_files.suspect_bytes:
        check_mostly_read(file.name, files_read, bytes_read, unread_files)


def _content(name: str, member: _Member) -> Iterator[bytes]:
    with _explained(name):
        stream = member.open and member.open()
        yield from blocks_of(stream) if stream else ()


def _zip_members(file: ReadableFile) -> Iterator[_Member]:
    with file.seekable() as stream, _explained(file.name), zipfile.ZipFile(stream) as archive:
        for info in archive.infolist():
            if not info.filename.endswith("/"):
                is_link = stat.S_ISLNK(info.external_attr >> 16)
                yield _Member(info.filename, info.file_size, None if is_link else functools.partial(archive.open, info))


def _tar_members(file: ReadableFile) -> Iterator[_Member]:
    with (
        _explained(file.name),
        # Reading on past an end mark finds archives joined by `cat`, and reaches the compression's own checksum.
        tarfile.open(
            fileobj=as_stream(file.blocks),
            mode="r|",
            bufsize=BLOCK_BYTES // 8,
            tarinfo=_StrictHeader,
            ignore_zeros=True,
        ) as archive,
    ):
        while header := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if not header.isdir():
                opener = functools.partial(archive.extractfile, header) if header.isfile() else None
                yield _Member(header.name, header.size, opener)


class _StrictHeader(tarfile.TarInfo):
    """A tar header that raises if it is damaged or missing, which tarfile takes for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        stream = archive.fileobj
        archive.fileobj = _HeaderStream(stream)
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            was_end_mark = getattr(archive, "at_end_mark", False)
            archive.at_end_mark = isinstance(error, tarfile.EOFHeaderError)  # type: ignore[attr-defined]
            if archive.at_end_mark or (was_end_mark and "empty" in str(error)):
                raise
            raise ValueError(str(error)) from error
        finally:
            archive.fileobj = stream
        archive.at_end_mark = False
        return header


class _HeaderStream:
    """Limits what is read of one tar header, because tarfile holds a long name in memory whatever size it claims."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._bytes_left = _MAX_TAR_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._bytes_left:
            raise ValueError("a header is too long")
        self._bytes_left -= size
        return self._stream.read(size)

    def tell(self) -> int:
        return self._stream.tell()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turns the libraries' complaints about an archive into errors that name it."""
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # the last is a damaged offset
            raise
        raise DataError(f"{name}: the archive is cut off or corrupt ({error})", FETCH_AGAIN) from error
    except RuntimeError as error:  # a password, or a compression method that Python lacks
        raise DataError(f"{name} cannot be unpacked: {error}", "Unpack the archive first.") from error
