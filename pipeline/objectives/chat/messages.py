"""Reads messages and tools, as OpenAI, Anthropic, ShareGPT and LLaMA-Factory write them, into transformers' form."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from pipeline.common.errors import BadRecord, quote
from pipeline.common.values import describe, listing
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
_ARGUMENT_KEYS = ("arguments", "input", "parameters", "args")  # as OpenAI, Anthropic, Llama and LangChain name them
_TEXT_TYPES = ("text", "input_text", "output_text")
_CONVERT = "Write the conversation in OpenAI's or Anthropic's layout, with text, reasoning and tool use only"
MAX_DEPTH = 100  # of nested values, well within Python's recursion limit


class Messages(NamedTuple):
    """Some messages, and the indices of those that have a weight of 0."""

    messages: list[Message]
    unweighted: frozenset[int] = frozenset()

    def followed_by(self, other: "Messages") -> "Messages":
        moved = {index + len(self.messages) for index in other.unweighted}
        return Messages(self.messages + other.messages, self.unweighted | moved)


def read_messages(items: object, field: str) -> Messages:
    """The messages in a record's field."""
    if not isinstance(items, list):
        raise BadRecord(f"field {quote(field)} is not a list of messages", found=describe(items))
    messages: list[Message] = []
    unweighted = set()
    for index, item in enumerate(items):
        is_pair = type(item) is dict and len(item) == 2
        if is_pair and item.get("role") in _USUAL_ROLES and type(item.get("content")) is str:
            messages.append({"role": item["role"], "content": item["content"]})
            continue
        what = f"message {index + 1} of {quote(field)}"
        for message in _read_item(item, what):
            if _pop_weight(message, what) == 0 and message["role"] == "assistant":
                unweighted.add(len(messages))
            messages.append(message)
    return Messages(messages, frozenset(unweighted))


def read_tools(value: Any, field: str, wrap: bool) -> list[Any] | None:
    """The tools in a record's field. With `wrap`, a bare function is put into OpenAI's form, which templates expect."""
    value = from_json_text(value)
    if not value:
        return None
    tools = []
    for item in value if isinstance(value, list) else [value]:
        tool = from_json_text(item)
        if not isinstance(tool, dict):
            raise BadRecord(f"field {quote(field)} holds what is not a tool's JSON schema", found=describe(tool))
        if tool.get("input_schema") is not None:  # Anthropic's form
            function = {key: tool[key] for key in ("name", "description") if tool.get(key) is not None}
            tool = {"type": "function", "function": function | {"parameters": from_json_text(tool["input_schema"])}}
        tools.append({"type": "function", "function": tool} if wrap and "function" not in tool else tool)
    return list(as_json(tools, f"field {quote(field)}"))


def _read_item(item: object, what: str) -> list[Message]:
    """The messages that one item stands for. Anthropic has tools' results at the start of the user's turn."""
    if not isinstance(item, dict):
        raise BadRecord(f"{what} is not an object", found=describe(item))
    blocks = item["content"] if isinstance(item.get("content"), list) else []
    results = [_read_result(block, what) for block in blocks if _type_of(block) == "tool_result"]
    if not results:
        return [_read_message(item, what)]
    if item.get("role") not in ("user", "human", "tool"):
        raise BadRecord(f"{what} holds a tool's result, but is not the user's or a tool's", _CONVERT)
    rest = [block for block in blocks if _type_of(block) != "tool_result"]
    return [*results, _read_message(item | {"content": rest}, what)] if rest else results


def _read_result(block: dict[str, Any], what: str) -> Message:
    """A `tool_result` block as a tool's message."""
    content = block.get("content")
    if isinstance(content, list) and all(map(_type_of, content)):
        content = read_text_blocks(content, f"a tool's result in {what}")
    others = {"tool_call_id": block.get("tool_use_id"), "name": block.get("name")}
    others["is_error"] = block.get("is_error") or None
    return _read_message({"role": "tool", "content": content, **others}, what)


def _read_message(item: dict[str, Any], what: str) -> Message:
    """One message in transformers' form. `what` names it in errors."""
    role_key, content_key = ("from", "value") if item.get("from") is not None else ("role", "content")
    if role_key not in item:
        raise BadRecord(f'{what} has neither "role" nor "from"', found=describe(item))
    if item.get("parts") and item.get(content_key) is None:
        raise BadRecord(f"{what} has Gemini's parts in place of {quote(content_key)}", _CONVERT)
    role = item[role_key]
    if not isinstance(role, str) or role not in ROLES:
        raise BadRecord(f"the role of {what} is none of {listing(ROLES)}", found=describe(role))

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
    if message["role"] == "tool" and not isinstance(content, str | None) and not _is_text_blocks(content):
        message["content"] = json.dumps(as_json(content, what), ensure_ascii=False)
    elif isinstance(content, list):
        blocks = _read_blocks(content, content_name)
        calls += blocks.calls
        if blocks.texts or not calls:
            message["content"] = "".join(blocks.texts)
        if blocks.thoughts:
            message["reasoning_content"] = "".join(blocks.thoughts)
    elif isinstance(content, str):
        message["content"] = content
    elif content is not None:
        raise BadRecord(f"{content_name} is not text", found=describe(content))
    elif not calls:
        if content_key not in item and not others.keys() & REASONING_KEYS and any(others.values()):
            raise BadRecord(f"{what} has no {quote(content_key)}", found=describe(item))
        message["content"] = ""
    if calls:
        message["tool_calls"] = calls
    message.update(others)
    return message


def _type_of(block: object) -> object:
    return block.get("type") if isinstance(block, dict) else None


def _is_text_blocks(content: object) -> bool:
    return isinstance(content, list) and all(_type_of(block) == "text" for block in content)


class _Blocks(NamedTuple):
    """What a list of content blocks holds."""

    texts: list[str]
    thoughts: list[str]
    calls: list[dict[str, Any]]


def _read_blocks(content: list[Any], what: str) -> _Blocks:
    """Divides a list of typed blocks into text, reasoning and tool calls."""
    blocks = _Blocks([], [], [])
    for number, block in enumerate(content, 1):
        kind = _type_of(block)
        if not kind:  # as in Bedrock's layout
            raise BadRecord(f'block {number} in {what} has no "type"', _CONVERT, found=describe(block))
        text = next((block[key] for key in ("text", "value", "thinking") if block.get(key) is not None), None)
        if kind in _TEXT_TYPES and isinstance(text, str):
            blocks.texts.append(text)
        elif kind in ("reasoning", "thinking") and isinstance(text, str):
            blocks.thoughts.append(text)
        elif kind == "tool_call" and isinstance(text, str):
            blocks.calls.extend(_read_calls(text, what))
        elif kind == "tool_use":
            function = {key: block.get(key) for key in ("name", *_ARGUMENT_KEYS)}
            blocks.calls.extend(_read_calls({"id": block.get("id"), "type": "function", "function": function}, what))
        elif kind != "redacted_thinking":  # which is encrypted, and so has nothing to learn from
            found = f"the type {quote(str(kind))} in {describe(block)}"
            raise BadRecord(f"block {number} in {what} holds no text, reasoning or tool use", _CONVERT, found)
    return blocks


def read_text_blocks(content: list[Any], what: str) -> str:
    """The text of content blocks that may hold nothing else."""
    blocks = _read_blocks(content, what)
    if blocks.thoughts or blocks.calls:
        raise BadRecord(f"{what} holds reasoning or a tool call, where only text can be")
    return "".join(blocks.texts)


def _pop_weight(message: Message, what: str) -> float:
    weights = [message.pop(key) for key in _WEIGHT_KEYS if key in message]
    weight = next((weight for weight in weights if weight != ""), 1)
    if weight not in (0, 1):
        raise BadRecord(
            f"the weight of {what} does not fit a loss mask, which holds only 0 or 1", found=describe(weight)
        )
    return float(weight)


def _read_calls(value: Any, what: str) -> list[dict[str, Any]]:
    """Tool calls in OpenAI's form, from one call or a list of them, which may be JSON text."""
    value = as_json(from_json_text(value), what)
    calls = []
    for item in (value if isinstance(value, list) else [value]) if value else []:
        call = from_json_text(item)
        if isinstance(call, dict):
            call = {key: entry for key, entry in call.items() if entry is not None}
            if "function" not in call:
                function = {key: call.pop(key) for key in ("name", *_ARGUMENT_KEYS) if key in call}
                call = {"type": "function", **call, "function": function}
        function = call["function"] if isinstance(call, dict) else {}
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise BadRecord(f'a tool call in {what} is not an object with "name" and "arguments"', found=describe(item))
        rest = {key: entry for key, entry in function.items() if key == "arguments" or key not in _ARGUMENT_KEYS}
        calls.append(call | {"function": rest | {"arguments": _read_arguments(function, what)}})
    return calls


def _read_arguments(function: dict[str, Any], what: str) -> dict[str, Any]:
    """A call's arguments as an object. They may be JSON text, which some exports encode a second time."""
    arguments = next((function[key] for key in _ARGUMENT_KEYS if function.get(key) is not None), None)
    while isinstance(arguments, str):
        decoded = from_json_text(arguments)
        if decoded == arguments:
            break
        arguments = decoded
    if arguments in (None, []):  # an empty list is also an empty map of Arrow
        return {}
    if not isinstance(arguments, dict):
        raise BadRecord(f"the arguments of a tool call in {what} are not a JSON object", found=describe(arguments))
    return dict(as_json(arguments, what))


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
    if isinstance(value, list) and value and all(map(_is_map_entry, value)):
        value = dict(value)
    if isinstance(value, dict):
        return {str(key): as_json(item, what, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, what, depth + 1) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _is_map_entry(item: object) -> bool:
    """Whether this is a key and its value, which is how Arrow gives the items of a map."""
    return type(item) is tuple and len(item) == 2 and isinstance(item[0], str)
