"""Compresses a shard."""

import zlib

_LEVEL = 1  # higher levels take several times as long, and save little on token ids
_BLOCK_BYTES = 1 << 18


class Gzip:
    """A gzip compressor whose output does not depend on how its input is cut.

    zlib does not promise that, and our cuts vary with the number of threads. So it is fed blocks of one size.
    """

    def __init__(self) -> None:
        self._zlib = zlib.compressobj(_LEVEL, wbits=31)
        self._held = bytearray()

    def compress(self, data: bytes | memoryview) -> bytes:
        self._held += data
        ready = len(self._held) - len(self._held) % _BLOCK_BYTES
        parts = [self._zlib.compress(self._held[at : at + _BLOCK_BYTES]) for at in range(0, ready, _BLOCK_BYTES)]
        del self._held[:ready]
        return b"".join(parts)

    def flush(self) -> bytes:
        return self._zlib.compress(self._held) + self._zlib.flush()
