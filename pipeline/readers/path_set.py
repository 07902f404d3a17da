"""A set of paths that takes little memory."""

from collections import defaultdict

from pipeline.hashing import content_digest


class PathSet:
    """Holds a 128-bit hash of each path. Ten million take 200 MB, where a `set` of the same hashes takes over 1 GB."""

    def __init__(self) -> None:
        self._hashes: defaultdict[bytes, bytearray] = defaultdict(bytearray)  # end to end, by their first two bytes

    def add(self, path: str) -> None:
        digest = _hash(path)
        self._hashes[digest[:2]] += digest

    def __contains__(self, path: str) -> bool:
        digest = _hash(path)
        return digest in self._hashes.get(digest[:2], b"")


def _hash(path: str) -> bytes:
    return content_digest(path.encode("utf-8", "surrogatepass"))
