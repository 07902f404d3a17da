"""Every hash that decides output bytes or names stored work. Changing one changes users' datasets."""

import functools
import json
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

# SplitMix64's constants.
_GOLDEN = 0x9E3779B97F4A7C15
_FIRST = 0xBF58476D1CE4E5B9
_SECOND = 0x94D049BB133111EB
_MASK = 2**64 - 1


class HashRng:
    """The source of all randomness. A draw is a hash of the seed, a purpose and some numbers, so it has no state.

    The numbers, such as a document's position in the job, must not depend on how the work was cut.
    """

    def __init__(self, seed: int, purpose: str) -> None:
        self._state: int = _splitmix64(seed ^ xxhash.xxh3_64_intdigest(purpose.encode()))

    def bits(self, *numbers: ArrayLike) -> NDArray[np.uint64]:
        """64 random bits for each combination of `numbers`, which broadcast."""
        state = np.array([self._state], np.uint64)
        for number in numbers:
            state = _splitmix64(state ^ np.asarray(number).astype(np.uint64))
        return state

    def uniform(self, *numbers: ArrayLike) -> NDArray[np.float64]:
        """A number in [0, 1) for each combination of `numbers`."""
        return (self.bits(*numbers) >> 11) * 2.0**-53

    def below(self, limit: int, *numbers: int) -> int:
        """One integer in [0, `limit`)."""
        state = self._state
        for number in numbers:
            state = _splitmix64(state ^ number)
        return state * limit >> 64


def _splitmix64(value: Any) -> Any:
    """SplitMix64's mixing function, for a Python integer or an array of uint64."""
    value = (value + _GOLDEN) & _MASK
    value = ((value ^ (value >> 30)) * _FIRST) & _MASK
    value = ((value ^ (value >> 27)) * _SECOND) & _MASK
    return value ^ (value >> 31)


class ContentHash:
    """XXH3-128 of content that may arrive in pieces. `content_digest` gives the same for content that is whole."""

    def __init__(self) -> None:
        hasher = xxhash.xxh3_128()
        self.update, self.digest = hasher.update, hasher.digest


content_digest = xxhash.xxh3_128_digest


def name_fraction(name: str) -> float:
    """A number in [0, 1) that depends on the name alone."""
    return xxhash.xxh3_64_intdigest(name.encode("utf-8", "surrogateescape")) / 2**64


def name_key(name: str) -> int:
    """A document's key in a dataset's index of ids, which fits a signed 64-bit integer."""
    return xxhash.xxh3_64_intdigest(name.encode("utf-8", "backslashreplace")) >> 1


def json_bytes(value: object, enc_hook: Callable[[Any], Any] | None = None) -> bytes:
    """Compact JSON of a value, which may hold dataclasses and lone surrogates. The hook is msgspec's."""
    try:
        return msgspec.json.encode(value, enc_hook=enc_hook)
    except UnicodeEncodeError:  # a file name that is not UTF-8, which only the standard library can spell
        return json.dumps(msgspec.to_builtins(value, enc_hook=enc_hook), separators=(",", ":")).encode()


def to_json(value: object) -> str:
    return json_bytes(value).decode()


_decoder = functools.cache(msgspec.json.Decoder)


def from_json(text: str | bytes | memoryview, kind: Any, dec_hook: Callable[[type, Any], Any] | None = None) -> Any:
    """Parses what `json_bytes` wrote into a value of the type `kind`."""
    try:
        decoder = msgspec.json.Decoder(kind, dec_hook=dec_hook) if dec_hook else _decoder(kind)
        return decoder.decode(text)
    except msgspec.DecodeError:
        # JSON spells integer keys as strings.
        parsed = json.loads(text if isinstance(text, str) else bytes(text))
        return msgspec.convert(parsed, kind, str_keys=True, dec_hook=dec_hook)


def fingerprint(*values: object) -> str:
    """A hash of the values' JSON, in hex. The names of a dataclass's fields are part of it."""
    return xxhash.xxh3_128_hexdigest(json_bytes(values))
