"""Reads messages and tools, as OpenAI, ShareGPT and LLaMA-Factory write them, into the form of transformers."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from pipeline.errors import BadRecord, quote
from pipeline.json_terms import describe, listing
from pipeline.objectives.chat.conversation import REASONING_KEYS, Message

_USUAL_ROLES = ("user", "assistant", "system", "developer", "tool")
ROLES = {role: role for role in _USUAL_ROLES} | {
    "human": "user",
    "gpt": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "function": "tool",
    "ipython": "tool",
}
_WEIGHT_KEYS = ("weight", "loss_weight")
MAX_DEPTH = 100  # of nested values, well within Python's recursion limit


class Messages(NamedTuple):
    """Some messages, and the indices of those that have a weight of 0."""

    messages: list[Message]
    unweighted: frozenset[int] = frozenset()

    def followed_by(self, other: "Messages") -> "Messages":
        moved = {index + len(self.messages) for index in other.unweighted}
        return Messages(self.messages + other.messages, self.unweighted | moved)


def from_json_text(value: Any) -> Any:
    """The value that a cell spells as JSON. A blank cell is null, and any other value stays as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value.strip() or "null")
    return value


def as_json(value: Any, what: str, depth: int = 0) -> Any:
    """The value with only JSON's types in it. A table may hold others, such as dates, which become text."""
    if depth > MAX_DEPTH:
        raise BadRecord(f"{what} is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return {str(key): as_json(item, what, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, what, depth + 1) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)


def read_messages(items: object, field: str) -> Messages:
    """The messages in a record's field."""
    if not isinstance(items, list):
        raise BadRecord(f"field {quote(field)} is {describe(items)}, not a list of messages")
    messages = []
    unweighted = set()
    for index, item in enumerate(items):
        is_pair = type(item) is dict and len(item) == 2
        if is_pair and item.get("role") in _USUAL_ROLES and type(item.get("content")) is str:
            messages.append({"role": item["role"], "content": item["content"]})
            continue
        what = f"message {index + 1} of {quote(field)}"
        message = _read_message(item, what)
        if _pop_weight(message, what) == 0 and message["role"] == "assistant":
            unweighted.add(index)
        messages.append(message)
    return Messages(messages, frozenset(unweighted))


def _read_message(item: object, what: str) -> Message:
    if not isinstance(item, dict):
        raise BadRecord(f"{what} is {describe(item)}, not an object")
    role_key, content_key = ("from", "value") if item.get("from") is not None else ("role", "content")
    if role_key not in item:
        raise BadRecord(f'{what} has neither "role" nor "from"; its keys are {listing(item)}')
    role = item[role_key]
    if not isinstance(role, str) or role not in ROLES:
        shown = quote(role) if isinstance(role, str) else describe(role)
        raise BadRecord(f"{what} has the unknown role {shown}; known roles are {listing(ROLES)}")

    # A table fills in null for each key that only other messages have.
    others = {
        key: value for key, value in item.items() if key not in (role_key, content_key) and value not in (None, [])
    }
    for key in others.keys() & {"role", "content"}:
        if others.pop(key) not in ("", role, ROLES[role], item.get(content_key)):
            raise BadRecord(f'{what} has {quote(key)} beside "from" and "value", and they differ', "Remove one")
    others = as_json(others, what)
    calls = _read_calls(others.pop("tool_calls", None), what) + _read_calls(others.pop("function_call", None), what)
    content = item.get(content_key)
    if role == "function_call":
        calls += _read_calls(content, what)
        content = None

    message: Message = {"role": ROLES[role]}
    content_name = f"{quote(content_key)} of {what}"
    if message["role"] == "tool" and not isinstance(content, str | None) and not _is_parts(content):
        message["content"] = json.dumps(as_json(content, what), ensure_ascii=False)
    elif isinstance(content, list):
        parts = _read_parts(content, content_name)
        message["content"] = "".join(parts["text"])
        if parts["reasoning"]:
            message["reasoning_content"] = "".join(parts["reasoning"])
        calls += [call for text in parts["tool_call"] for call in _read_calls(text, what)]
    elif isinstance(content, str):
        message["content"] = content
    elif content is not None:
        raise BadRecord(f"{content_name} is {describe(content)}, not text")
    elif not calls:
        if content_key not in item and not others.keys() & REASONING_KEYS and any(others.values()):
            raise BadRecord(f"{what} has no {quote(content_key)}; its keys are {listing(item)}")
        message["content"] = ""
    if calls:
        message["tool_calls"] = calls
    message.update(others)
    return message


def _is_parts(content: object) -> bool:
    return isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content)


def _read_parts(content: list[Any], what: str) -> dict[str, list[str]]:
    """The texts of content that is a list of typed parts, by their type."""
    parts: dict[str, list[str]] = {"text": [], "reasoning": [], "tool_call": []}
    for number, part in enumerate(content, 1):
        keys = part if isinstance(part, dict) else {}
        text = keys.get("value") if keys.get("text") is None else keys["text"]
        if str(keys.get("type")) not in parts or not isinstance(text, str):
            raise BadRecord(f"{what} is a list whose item {number} is {describe(part)}, not a text part")
        parts[part["type"]].append(text)
    return parts


def _pop_weight(message: Message, what: str) -> float:
    weights = [message.pop(key) for key in _WEIGHT_KEYS if key in message]
    weight = next((weight for weight in weights if weight != ""), 1)
    if weight not in (0, 1):
        raise BadRecord(f"the weight of {what} is {describe(weight)}, and a loss mask holds only 0 or 1")
    return float(weight)


def _read_calls(value: Any, what: str) -> list[dict[str, Any]]:
    """Tool calls in OpenAI's form, from one call or a list of them, which may be JSON text."""
    value = as_json(from_json_text(value), what)
    calls = []
    for item in (value if isinstance(value, list) else [value]) if value else []:
        call = from_json_text(item)
        if isinstance(call, dict):
            call = {key: part for key, part in call.items() if part is not None}
            if "function" not in call:
                function = {key: call.pop(key) for key in ("name", "arguments") if key in call}
                call = {"type": "function", **call, "function": function}
        function = call["function"] if isinstance(call, dict) else {}
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise BadRecord(f'a tool call in {what} is {describe(item)}, not an object with "name" and "arguments"')
        calls.append(call | {"function": function | {"arguments": function.get("arguments") or {}}})
    return calls


def read_tools(value: Any, field: str, wrap: bool) -> list[Any] | None:
    """The tools in a record's field. With `wrap`, a bare function is put into OpenAI's form, which templates expect."""
    value = from_json_text(value)
    if not value:
        return None
    tools = []
    for item in value if isinstance(value, list) else [value]:
        tool = from_json_text(item)
        if not isinstance(tool, dict):
            raise BadRecord(f"field {quote(field)} holds {describe(tool)}, not a tool's JSON schema")
        tools.append({"type": "function", "function": tool} if wrap and "function" not in tool else tool)
    return list(as_json(tools, f"field {quote(field)}"))
