"""Turns what a flag, a TOML file or a Python caller gave into a setting's value.

Each parser raises ValueError with what it expected.
"""

import codecs
import json
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pipeline import storage

Parser = Callable[[Any], Any]

_RESERVED_VARIABLES = {"messages", "tools", "add_generation_prompt"}
_COUNT_UNITS = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "G": 10**9, "T": 10**12}
_SIZE_UNITS = {"": 1, "B": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("KMGT")
    for suffix, base in (("", 1000), ("B", 1000), ("IB", 1024))
}


def text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not value:
        raise ValueError("some text")
    return value


def text_or_empty(value: Any) -> str:
    return value if value == "" else text(value)


def path(value: Any) -> str:
    return os.path.expanduser(text(value))


def local_file(value: Any) -> str:
    if storage.is_url(text(value)):
        raise ValueError("a file on this machine")
    return path(value)


def ray_address(value: Any) -> str:
    """The address of a cluster that is running. Given "local", Ray would start one."""
    found = re.fullmatch(r"auto|(?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", text(value))
    if not found or int(found[1] or 0) > 65535:
        raise ValueError("auto, or the HOST:PORT that `ray start --head` prints. Run the command on one of the nodes")
    return found[0]


def stored_file(value: Any) -> str:
    """The path of a file that `storage` reads. A URL that may hold a secret is refused, so the path is safe to show."""
    address = text(value)
    if storage.is_url(address) and not (storage.is_remote(address) and storage.without_secrets(address) == address):
        raise ValueError("a file on this machine, on gs:// or on s3://, with no password or query. Download it first")
    return path(value)


def stored_or_hub_path(value: Any) -> str:
    address = text(value)
    return address if storage.is_hub(address) and storage.without_secrets(address) == address else stored_file(value)


def switch(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    raise ValueError("true or false")


def whole(least: int, most: int | None = None) -> Parser:
    expected = f"a whole number from {least} to {most:,}" if most else f"a whole number, {least} or more"
    return lambda value: _scaled(value, {"": 1}, least, most or 2**63 - 1, expected)


def token_count(value: Any) -> int:
    return _scaled(value, _COUNT_UNITS, 1, 2**63 - 1, "a number of tokens, such as 500000, 20M or 1.5B")


def byte_size(value: Any) -> int:
    return _scaled(value, _SIZE_UNITS, 1, 2**63 - 1, "a size, such as 4096, 64MB or 1GiB")


def number(accepts: Callable[[float], bool], expected: str) -> Parser:
    def parse(value: Any) -> float:
        try:
            parsed = float(str(value))
        except ValueError:
            raise ValueError(expected) from None
        if not (math.isfinite(parsed) and accepts(parsed)):
            raise ValueError(expected)
        return parsed

    return parse


fraction = number(lambda value: 0 < value < 1, "a number between 0 and 1")
similarity = number(lambda value: 0.1 <= value <= 0.99, "a number from 0.1 to 0.99")
weight = number(lambda value: 1e-18 <= value <= 1e18, "a number above 0 (an input with no share is left out)")
span_length = number(lambda value: value >= 1, "a number, 1 or more")
repeat_factor = number(lambda value: 0 < value <= 10_000, "a number above 0, up to 10,000")


def fraction_or_off(value: Any) -> float | None:
    """A fraction, or None for 0, so that 0 is the same as leaving the setting out."""
    parsed: float = number(lambda share: 0 <= share < 1, "a number between 0 and 1, or 0 for none")(value)
    return parsed or None


@dataclass(frozen=True)
class Choices:
    """A parser that takes one of some names. `names` is called late, so it may read a higher package's table."""

    names: Callable[[], Collection[str]]

    def __call__(self, value: Any) -> str:
        if not isinstance(value, str) or value not in self.names():
            raise ValueError("one of " + ", ".join(self.names()))
        return str(value)


def label_name(value: Any) -> str:
    return str(value) if isinstance(value, int) else text(value)


def template_variables(value: Any) -> str:
    """Parses a JSON object, or the mapping that TOML or Python gives, into JSON text."""
    try:
        variables = dict(value) if isinstance(value, Mapping) else json.loads(value)
        if isinstance(variables, dict) and not variables.keys() & _RESERVED_VARIABLES:
            return json.dumps(variables)
    except (TypeError, ValueError, RecursionError):
        pass
    raise ValueError(
        'a JSON object, such as {"enable_thinking": false}, without messages, tools or add_generation_prompt'
    )


def token(value: Any) -> int | str:
    """An id, or a token's text."""
    if re.fullmatch(r"-?\d+", str(value), re.ASCII):
        return int(value)
    return text(value)


def encoding(value: Any) -> str:
    try:
        b"\0\0\0\0".decode(text(value), "ignore")
    except (LookupError, ValueError):
        raise ValueError("a text encoding, such as utf-8, cp1252 or shift_jis") from None
    return codecs.lookup(value).name


def dataset_name(value: Any) -> str:
    if not re.fullmatch(r"[^\x00-\x1f/\\*?\[\]]{1,150}", text(value)) or text(value).startswith("."):
        raise ValueError("a file name without / \\ * ? [ ] or a leading dot")
    return text(value)


def unescaped(value: str) -> str:
    """Replaces escapes such as a typed backslash and n, since the characters themselves are hard to type in a shell."""
    escapes = {"n": "\n", "t": "\t", "r": "\r", "f": "\f", "0": "\0", "\\": "\\"}
    return re.sub(r"\\([ntrf0\\])", lambda found: escapes[found[1]], value)


def _scaled(value: Any, units: dict[str, int], least: int, most: int, expected: str) -> int:
    """Parses a whole number that may have a unit, such as 1.5B, and lies between `least` and `most`."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?(?:E\+?\d\d?)?) ?([A-Z]*)", str(value).upper().replace("_", ""), re.ASCII)
    if found and found[2] in units:
        number = Decimal(found[1]) * units[found[2]]
        if number == int(number) and least <= number <= most:
            return int(number)
    raise ValueError(expected)
