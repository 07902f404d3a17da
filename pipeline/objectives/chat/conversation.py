"""A conversation and a preference pair, in the one form that every layout is read into."""

import functools
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from pipeline.common.texts import Part, StructuredDocument

Message = dict[str, Any]  # as transformers takes it: `role`, and usually `content`, which is always text here
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")  # names for one thing, by preference


@dataclass(frozen=True)
class Conversation(StructuredDocument):
    """Messages, what the chat template needs beside them, and which of them are learned.

    The `form` tells when it goes through the chat template: a "chat" always, an "instruction" if the tokenizer has
    one, and a "completion" if the user asks for it.
    """

    messages: list[Message]
    tools: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)  # the record's `chat_template_kwargs`
    prompt_length: int = 0  # the number of messages at the start that are context only
    unweighted: frozenset[int] = frozenset()  # the indices of messages that have a weight of 0
    form: Literal["chat", "instruction", "completion"] = "chat"
    unread_fields: tuple[str, ...] = ()  # of the record: they hold content that its layout has no place for
    ignored_keys: frozenset[str] = frozenset()  # its input's --ignore_keys, whose content may be left out

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether the template gets nothing but roles and their texts."""
        has_other_keys = any(len(message) != 2 or "content" not in message for message in self.messages)
        return not (has_other_keys or self.tools or self.variables)

    def texts(self) -> list[str]:
        if self.is_plain:
            return [message["content"] for message in self.messages]
        values = [value for message in self.messages for key, value in message.items() if key != "role"]
        return list(strings_in([values, self.tools, self.variables]))

    def map_texts(self, change: Callable[[str], str]) -> Self:
        messages, tools, variables = map_strings([self.messages, self.tools, self.variables], change)
        return replace(self, messages=messages, tools=tools, variables=variables)

    def content(self) -> bytes:
        if not self.is_plain or self.unweighted or self.prompt_length:
            values = [self.messages, self.tools, self.variables, self.prompt_length, sorted(self.unweighted)]
            return json.dumps(values, sort_keys=True).encode()
        is_pair = self.form == "completion" and len(self.messages) == 2
        roles = ["prompt", "completion"] if is_pair else [message["role"] for message in self.messages]
        turns = [[role, message["content"]] for role, message in zip(roles, self.messages, strict=True)]
        return json.dumps(turns).encode()

    def parts(self) -> list[Part]:
        """A part for each message, after one for the tools and the template's variables if there are any."""
        replies = set(self.replies())
        parts = [
            Part(message["role"], _text_of(message), is_given=index not in replies)
            for index, message in enumerate(self.messages)
        ]
        if self.tools or self.variables:
            parts.insert(0, Part("tools", _as_text([self.tools, self.variables])))
        return parts

    def has_prompt(self) -> bool:
        first = self.messages[0]  # which nearly always settles it
        return bool(first["role"] != "assistant" and first.get("content", "").strip()) or super().has_prompt()

    def first_prompt(self) -> bytes:
        """The messages before the first reply to the user. All branches of one conversation share them."""
        roles = [message["role"] for message in self.messages]
        first_question = roles.index("user") if "user" in roles else 0
        first_reply = next((index for index in self.replies() if index > first_question), len(roles))
        return json.dumps(list(map(_text_of, self.messages[:first_reply]))).encode()

    def replies(self, only_last: bool = False) -> list[int]:
        """The indices of the assistant's messages that are learned. The last reply includes its tool calls."""
        indices = [
            index
            for index in range(self.prompt_length, len(self.messages))
            if self.messages[index]["role"] == "assistant" and index not in self.unweighted
        ]
        if only_last and indices:
            start = after_last_question(self.messages[: indices[-1]])
            return [index for index in indices if index >= start]
        return indices


@dataclass(frozen=True)
class PreferencePair(StructuredDocument):
    """One prompt with a better and a worse reply, as two whole conversations."""

    chosen: Conversation
    rejected: Conversation

    def texts(self) -> list[str]:
        return self.chosen.texts() + self.rejected.texts()

    def map_texts(self, change: Callable[[str], str]) -> Self:
        return type(self)(self.chosen.map_texts(change), self.rejected.map_texts(change))

    def content(self) -> bytes:
        return self.chosen.content() + b"\n" + self.rejected.content()

    def parts(self) -> list[Part]:
        """The chosen side's parts, and those of the rejected side that it does not share."""
        chosen = self.chosen.parts()
        given = {part for part in chosen if part.is_given}
        return chosen + [part for part in self.rejected.parts() if part not in given]

    def first_prompt(self) -> bytes:
        return self.chosen.first_prompt()


def _text_of(message: Message) -> str:
    """A message's content, followed by the text of its other keys, such as its reasoning and tool calls."""
    content: str = message.get("content", "")
    if len(message) == 2 and content:
        return content
    others = {key: value for key, value in message.items() if key not in ("role", "content")}
    return f"{content}\n{_as_text(others)}" if others else content


def _as_text(value: Any) -> str:
    """A JSON value as text, whatever the order of its keys."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False).replace("\\n", "\n")


def after_last_question(messages: list[Message]) -> int:
    """The index that follows the user's last message."""
    return max((index + 1 for index, message in enumerate(messages) if message["role"] == "user"), default=0)


def reasoning_of(message: Message) -> Any:
    """The message's reasoning, under whichever key it has it; or None."""
    return next((message[key] for key in REASONING_KEYS if key in message), None)


def has_substance(message: Message) -> bool:
    """Whether a message has any text, reasoning or tool call."""
    return bool(message.get("content", "").strip() or message.get("tool_calls") or reasoning_of(message))


def common_prefix(first: str, second: str) -> str:
    return os.path.commonprefix([first, second])  # noqa: RUF071 (by character is what is wanted)


def strings_in(value: Any) -> Iterator[str]:
    """Every string in a JSON value, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from value
        yield from strings_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value
