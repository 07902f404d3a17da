"""Compresses a shard."""

import zlib

_LEVEL = 1  # higher levels take several times as long, and save little on token ids
_PIECE_BYTES = 1 << 18


class Gzip:
    """Feeds zlib pieces of one size. It does not promise the same bytes for other cuts, and ours vary with threads."""

    def __init__(self) -> None:
        self._zlib, self._held = zlib.compressobj(_LEVEL, wbits=31), bytearray()

    def compress(self, data: bytes | memoryview) -> bytes:
        self._held += data
        whole = len(self._held) - len(self._held) % _PIECE_BYTES
        parts = [self._zlib.compress(self._held[at : at + _PIECE_BYTES]) for at in range(0, whole, _PIECE_BYTES)]
        del self._held[:whole]
        return b"".join(parts)

    def flush(self) -> bytes:
        return self._zlib.compress(self._held) + self._zlib.flush()
