"""Replaces e-mail addresses and public IP addresses with stand-ins that are reserved for examples."""

import ipaddress
import re

from pipeline.steps.base import Step
from pipeline.steps.batch import TextBatch

EMAIL_STAND_IN = "email@example.com"
IPV4_STAND_IN = "192.0.2.1"
IPV6_STAND_IN = "2001:db8::1"

# Only Latin letters, since a script without spaces puts its words right beside an address.
_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏ"
_NAME = f"[{_LETTERS}0-9_%+-]"
# Every repeat is bounded or possessive, so the time is linear in any text.
_EMAIL = re.compile(
    rf"(?<!{_NAME}){_NAME}++(?:[.']{_NAME}++){{0,8}}@(?:[{_LETTERS}0-9-]++\.){{1,8}}"
    r"(?!(?:png|jpe?g|gif|svg|webp)\b)"  # logo@2x.png is a file
    r"(?:xn--[a-z0-9-]++|[A-Za-z]{2,24}+)"
)
_IPV4 = re.compile(r"(?<![A-Za-z0-9])(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)", re.ASCII)
_IPV6 = re.compile(r"(?<!\w)[23][0-9a-f]{3}(?::[0-9a-f]{0,4}){1,6}:(?:[0-9a-f]{1,4}|(?<=::))(?!\w)", re.A | re.I)
# These start with a fixed character, so they rule a text out many times faster than the patterns above.
_IPV4_HINT = re.compile(r"\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]")
_IPV6_HINT = re.compile(r":[0-9a-fA-F]{0,4}:")

_BEFORE_VERSION = re.compile(
    r"(?i:\b(?:v|ver|versions?|releases?|build|firmware|rev|revision|patch|section|clause|chapter)"
    r"""(?: is| number)?[.:="' ]{1,4}|\b(?:upgraded?|updated?) to )\Z"""
    r"|(?:[A-Za-z]-|\w[=~<>]=|§ ?|\b[A-Z][A-Za-z]*[a-z]/)\Z"  # as in tool-1.2.3.4, tool==1.2.3.4 and Browser/1.2.3.4
)
_BEFORE_ADDRESS = re.compile(r"\b(?:ip|host|client|server|addr|address)[-=]{1,2}\Z", re.IGNORECASE)
_AFTER_VERSION = re.compile(r"[-.](?:alpha|beta|rc|dev|post|final|release|snapshot)(?![a-z])", re.IGNORECASE)
_CONTEXT_CHARACTERS = 24


class Pii(Step):
    """`pii` masks the addresses in every text of a document."""

    masks = True

    def __call__(self, batch: TextBatch) -> None:
        batch.rewrite(masked)
        if batch.edited_template_fields:  # or --keep_fields could store what the text was made of, unmasked
            batch.records = [batch.edited_template_fields(record, masked) for record in batch.records]


def masked(text: str) -> str:
    """The text with a stand-in for each e-mail address and each public IP address."""
    if "@" in text:
        text = "\n".join(_EMAIL.sub(EMAIL_STAND_IN, line) if "@" in line else line for line in text.split("\n"))
    if _IPV4_HINT.search(text):
        text = _IPV4.sub(lambda found: found[0] if _is_version(found) else _if_public(found[0], IPV4_STAND_IN), text)
    if _IPV6_HINT.search(text):
        text = _IPV6.sub(lambda found: _if_public(found[0], IPV6_STAND_IN), text)
    return text


def _is_version(found: re.Match[str]) -> bool:
    """Whether the words around four dotted numbers show them to be a version, or the number of a section."""
    start = max(0, found.start() - _CONTEXT_CHARACTERS)
    text = found.string
    if _BEFORE_ADDRESS.search(text, start, found.start()):
        return False
    return bool(_BEFORE_VERSION.search(text, start, found.start()) or _AFTER_VERSION.match(text, found.end()))


def _if_public(candidate: str, stand_in: str) -> str:
    """The stand-in for a public address. Anything else stays as it is."""
    try:
        address = ipaddress.ip_address(candidate)
    except ValueError:
        return candidate
    return stand_in if address.is_global and not address.is_multicast else candidate
