"""Conversations in OpenAI's layout (role, content) or ShareGPT's (from, value)."""

import json
from contextlib import suppress
from typing import Any

from pipeline.batches.texts import Turn
from pipeline.errors import BadRecord, quote
from pipeline.json_terms import describe, listing

BESIDE_MESSAGES = ("system", "tools", "functions")
_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}


def turns_of(messages: object, field: str, record: dict[str, Any]) -> list[Turn] | None:
    if isinstance(messages, str):  # a CSV cell
        with suppress(ValueError, RecursionError):
            messages = json.loads(messages or "null")
    if messages is None:
        return None
    if not isinstance(messages, list):
        raise BadRecord(f"field {quote(field)} is {describe(messages)}, not a list of messages")
    for key in ("tools", "functions"):
        if record.get(key):
            raise BadRecord(
                f"field {quote(key)} would be lost: tool calls are not supported", "Write it into a message"
            )
    turns = [_turn(message, f"message {number} of {quote(field)}") for number, message in enumerate(messages, 1)]
    if (system := record.get("system")) and turns[:1] != [Turn("system", system)]:
        if not isinstance(system, str) or any(turn.role == "system" for turn in turns):
            raise BadRecord('field "system" would be lost: it must be text, and the only system message')
        turns.insert(0, Turn("system", system))
    if not any(turn.role == "assistant" and turn.text.strip() for turn in turns):
        raise BadRecord("the conversation has nothing to learn from: no assistant message has any text")
    return turns


def _turn(message: object, what: str) -> Turn:
    if not isinstance(message, dict):
        raise BadRecord(f"{what} is {describe(message)}, not an object")
    role_key, text_key = ("from", "value") if message.get("from") is not None else ("role", "content")
    if role_key not in message:
        raise BadRecord(f'{what} has neither "role" nor "from"; its keys are {listing(message)}')
    role = message[role_key]
    if not isinstance(role, str) or role not in _ROLES:
        shown = quote(role) if isinstance(role, str) else describe(role)
        raise BadRecord(f"{what} has the unknown role {shown}; known roles are {listing(_ROLES)}")
    for key, value in message.items():
        if key not in (role_key, text_key) and value not in (None, []):
            raise BadRecord(f"{what} has the key {quote(key)}, which would be lost", "Remove it, or write it as text")
    return Turn(_ROLES[role], _content(message.get(text_key), f"{quote(text_key)} of {what}"))


def _content(content: object, what: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise BadRecord(f"{what} is {describe(content)}, not text")
    for number, part in enumerate(content, 1):
        if not (isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)):
            raise BadRecord(f"{what} is a list whose item {number} is {describe(part)}, not a text part")
    return "".join(part["text"] for part in content)
