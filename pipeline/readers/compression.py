"""Recognises compression by content, reads every frame, and refuses a file that is cut off or corrupt.

The libraries' own file classes are not used: some stop without a word at a cut, or at a damaged later frame.
"""

import bz2
import lzma
import re
import sys
from collections.abc import Callable
from typing import Any

from zlib_ng import zlib_ng  # twice as fast as zlib

from pipeline.common.errors import FETCH_AGAIN, DataError, UnplacedError
from pipeline.datasets.containers.framing import is_zlib_tfrecord, starts_as_tfrecord
from pipeline.readers.blocks import Blocks, peek

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2")
_OUTPUT_BYTES = 1 << 19
_MAX_LAYERS = 3
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17\x72\x45\x38\x50\x90))"
)


class _Deflate:
    """zlib behind the interface that the other three libraries share."""

    def __init__(self, wbits: int) -> None:
        self._zlib = zlib_ng.decompressobj(wbits)
        self.eof = False
        self.needs_input = True
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof = self._zlib.eof
        self.unused_data = self._zlib.unused_data
        self.needs_input = len(output) < max_length
        return output


_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: _Deflate(wbits=31),
    "zlib": lambda: _Deflate(wbits=15),
    "zstd": lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}),
    "xz": lzma.LZMADecompressor,
    "bz2": bz2.BZ2Decompressor,
}


def compression_of(head: bytes) -> str | None:
    """The compression that a file's first bytes show, if any."""
    if starts_as_tfrecord(head):
        return None  # though a first record of 35,615 bytes gives it gzip's magic number
    if is_zlib_tfrecord(head):
        return "zlib"
    found = _MAGIC.match(head)
    return found.lastgroup if found else None


def decompressed(name: str, blocks: Blocks) -> tuple[bytes, Blocks, bool]:
    """Undoes each layer of compression. Returns the content's first bytes, all of it, and whether it had any layer."""
    for layer in range(_MAX_LAYERS + 1):
        head, blocks = peek(blocks)
        kind = compression_of(head)
        if kind is None:
            if layer == 0 and len(head) < 4 and name.lower().endswith(SUFFIXES):
                raise DataError(f"{name}: the compressed file is cut off after {len(head)} bytes", FETCH_AGAIN)
            return head, blocks, layer > 0
        blocks = _decompress_file(name, kind, blocks)
    raise DataError(f"{name} is compressed more than {_MAX_LAYERS} times over", "Decompress it first.")


def _decompress_file(name: str, kind: str, blocks: Blocks) -> Blocks:
    try:
        yield from decompress(kind, blocks)
    except UnplacedError as error:
        raise error.at(name) from error


def decompress(kind: str, blocks: Blocks) -> Blocks:
    """Decompresses one frame after another, in blocks of bounded size. Raises `UnplacedError` for damage."""
    decompressor = None
    for data in blocks:
        while data or (decompressor and not decompressor.needs_input):
            if decompressor is None:
                data = data.lstrip(b"\0")  # padding may follow a frame
                if not data:
                    break
                decompressor = _DECOMPRESSORS[kind]()
            try:
                output = decompressor.decompress(data, _OUTPUT_BYTES)
            except (OSError, zlib_ng.error, lzma.LZMAError, zstd.ZstdError) as error:  # type: ignore[misc]
                raise UnplacedError(f"the {kind} data is corrupt ({error})", FETCH_AGAIN) from error
            data = b""
            if decompressor.eof:
                data = decompressor.unused_data
                decompressor = None
            if output:
                yield output
    if decompressor:
        raise UnplacedError(f"the {kind} data is cut off before its end", FETCH_AGAIN)
