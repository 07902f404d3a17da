"""Drops pages by the host of their URL.

The list is held as the sorted 64-bit hashes of its domains, which a worker loads without parsing. With five million
domains, fewer than one page in a trillion is dropped for sharing a hash.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from pipeline import storage
from pipeline.common.errors import SettingsError, printable, quote
from pipeline.common.hashing import content_digest
from pipeline.common.ragged import Array
from pipeline.common.sizes import Sizes
from pipeline.config import Config
from pipeline.config.steps import StepSpec
from pipeline.readers.blocks import BLOCK_BYTES, as_stream, as_utf8
from pipeline.readers.compression import decompressed
from pipeline.readers.fields import value_of
from pipeline.steps.base import PreparedStep, Step
from pipeline.steps.batch import TextBatch
from pipeline.steps.files import read_errors_explained, read_file_argument

_HASH = np.dtype("<u8")
_LONGEST_DOMAIN = 253
_COMMENT = re.compile(rb"#[^\n]*")
_HOSTS_ADDRESS = re.compile(rb"\n[ \t]*(?:[0-9.]++|[0-9a-f]*+:[0-9a-z:%]*+)[ \t]+(?=\S)")  # before the line's names
_PLAIN_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789-_."
_ENTRY = re.compile(r"(?:https?://)?(?:\*?\.)?([^/*|^,;=@?!<>\"]+)/?")
_HAS_HOST_MARK = re.compile(r"(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//")


class _Options(msgspec.Struct):
    field: str = "url"


class UrlBlocklist(Step):
    """`url_blocklist:FILE` drops the records whose host is a listed domain, or lies under one."""

    needs_text = False
    streams = True

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        self._field = read_file_argument(spec, _Options)[1].field
        self._hashes = np.frombuffer(data, _HASH)

    @classmethod
    def prepare(cls, kind: str, argument: Any, config: Config, sizes: Sizes) -> PreparedStep:
        spec = StepSpec(kind, argument, kind)
        path, options = read_file_argument(spec, _Options)
        with read_errors_explained(kind, path):
            hashes = np.concatenate([np.empty(0, _HASH), *(_hashes(_domains(lines, path)) for lines in _lines(path))])
        if not len(hashes):
            raise SettingsError(f"--filter {kind}: {printable(path)} lists no domain", "Write one on each line.")
        hashes.sort()
        data = hashes.tobytes()
        return PreparedStep(replace(spec, version=content_digest(data).hex(), fields=(options.field,)), data)

    def __call__(self, batch: TextBatch) -> None:
        positions = []
        domains = []
        for position, record in enumerate(batch.records):
            url = value_of(record, self._field)
            labels = host_of(url).split(b".") if isinstance(url, str) else []
            domains += [b".".join(labels[start:]) for start in range(len(labels))]
            positions += [position] * len(labels)
        hashes = _hashes(domains)
        is_listed = self._hashes.take(np.searchsorted(self._hashes, hashes), mode="clip") == hashes
        batch.drop({positions[index]: "" for index in np.flatnonzero(is_listed)})


def host_of(url: str) -> bytes:
    """A URL's host in its one spelling: lower case, in ASCII, with no port and no final dot. Empty if it has none."""
    url = url.strip(" \t\r\n<>").replace("\\", "/")
    try:
        host = urlsplit(url if _HAS_HOST_MARK.match(url) else f"//{url}").hostname or ""
    except ValueError:
        return b""
    host = unicodedata.normalize("NFKC", unquote(host)).lower().replace("。", ".").strip(".")
    labels = host[-_LONGEST_DOMAIN - 1 :].split(".")
    return b".".join(label.encode() if label.isascii() else b"xn--" + label.encode("punycode") for label in labels)


def _hashes(domains: list[bytes]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, domains), _HASH, len(domains))


def _lines(path: str) -> Iterator[bytes]:
    """A file's text, in blocks of whole lines."""
    with storage.open_read(path) as file:
        _, blocks, _ = decompressed(path, iter(functools.partial(file.read, BLOCK_BYTES), b""))
        stream = as_stream(as_utf8(path, blocks, "utf-8"))
        while block := stream.read(BLOCK_BYTES):
            yield block + stream.readline()


def _domains(lines: bytes, path: str) -> list[bytes]:
    """The domains in some lines of a list. Most need no respelling, which is told without Python for each."""
    entries = _HOSTS_ADDRESS.sub(b"\n", b"\n" + _COMMENT.sub(b"", lines.lower())).split()
    if _are_plain(entries):
        return entries
    return [
        entry if not entry.strip(_PLAIN_BYTES) and entry.strip(b".") == entry else _respelled(entry, path)
        for entry in entries
    ]


def _are_plain(entries: list[bytes]) -> bool:
    joined = b".".join([b"", *entries, b""])
    return not joined.translate(None, _PLAIN_BYTES) and b".." not in joined


def _respelled(entry: bytes, path: str) -> bytes:
    """The domain in an entry such as `*.bücher.example`. One that names only some of a site's pages is refused."""
    text = entry.decode(errors="replace")
    found = _ENTRY.fullmatch(text)
    host = host_of(found[1]) if found and "\ufffd" not in text else b""
    if not host:
        raise SettingsError(
            f"--filter url_blocklist: {printable(path)} has {quote(text)}, which is not a domain",
            "Write one domain on each line, as in spam.example, in UTF-8. Put # before any other line.",
        )
    return host
