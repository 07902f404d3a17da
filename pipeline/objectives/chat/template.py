"""A chat template, which renders messages as transformers' `apply_chat_template` does."""

import functools
import json
import re
from typing import Any

from pipeline.common.errors import BadRecord
from pipeline.objectives.chat.conversation import Message, reasoning_of
from pipeline.objectives.chat.sandbox import SandboxedTemplate

# A made-up exchange, whose renderings show what a template does. Its texts are numbers, which no template has of its
# own, and which no change of case alters.
QUESTION_TEXT, ANSWER_TEXT, RESULT_TEXT, ARGUMENT_TEXT, FOLLOW_UP_TEXT = (f"90817263{digit}" for digit in range(5))
QUESTION: Message = {"role": "user", "content": QUESTION_TEXT}
ANSWER: Message = {"role": "assistant", "content": ANSWER_TEXT}
RESULT: Message = {"role": "tool", "content": RESULT_TEXT, "name": "look_up", "tool_call_id": "a1b2c3d4e"}
_PARAMETERS = {"type": "object", "properties": {"word": {"type": "string", "description": "Any"}}, "required": ["word"]}
TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Looks up", "parameters": _PARAMETERS}}]
_ARGUMENTS = {"word": ARGUMENT_TEXT}
_SPELLED_ARGUMENTS = json.dumps(_ARGUMENTS, separators=(",", " : "))  # as no template would space it


class ChatTemplate:
    """A template and its variables.

    Templates differ in what they take: content as text or as blocks, and a tool call's arguments as an object or as
    JSON text. This class finds out by rendering a made-up exchange, and converts the messages to suit.
    """

    def __init__(self, jinja_text: str, variables: dict[str, Any], max_bytes: int) -> None:
        self._template = SandboxedTemplate(jinja_text, max_bytes)
        self._variables = {"documents": None, **variables, "add_generation_prompt": False}
        self.has_generation_tags = self._template.has_generation_tags
        self.names = self._template.names
        self.words = frozenset(re.findall(r"\w+", jinja_text))  # among them, each key of a message that it asks for
        self._takes_blocks = False
        # A template that is only for tool use may fail without tools, so made-up exchanges then have some.
        needs_tools = not self._try([QUESTION, ANSWER]) and self._try([QUESTION, ANSWER], TOOLS)
        self.least_tools = TOOLS if needs_tools else None
        # Templates for images and text show nothing of content that is not a list of blocks.
        if ANSWER_TEXT not in self._try([QUESTION, ANSWER], self.least_tools):
            self._takes_blocks = ANSWER_TEXT in self._try([_with_blocks(QUESTION), _with_blocks(ANSWER)])

    def render(self, messages: list[Message], tools: list[Any] | None, variables: dict[str, Any]) -> str:
        """The text of messages that `adapt` has converted. Raises `BadRecord` if the template fails."""
        messages = [message if len(message) == 2 else _with_reasoning_aliases(message) for message in messages]
        if self._takes_blocks:
            messages = list(map(_with_blocks, messages))
        return self._template.render({**self._variables, **variables, "messages": messages, "tools": tools})

    def adapt(self, message: Message) -> Message:
        """The message with its tool calls in a form that this template takes."""
        if "tool_calls" not in message:
            return message
        calls = [call | {"function": self._adapt_function(call["function"])} for call in message["tool_calls"]]
        content = {} if self._takes_no_content else {"content": message.get("content", "")}
        return message | content | {"tool_calls": calls}

    def _adapt_function(self, function: dict[str, Any]) -> dict[str, Any]:
        if not self._needs_text_arguments:
            return function
        return function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}

    @functools.cached_property
    def _needs_text_arguments(self) -> bool:
        """Whether the template takes JSON text, and either fails on an object or prints it as Python does."""
        from_object = self._try_call(_ARGUMENTS)
        takes_object = ARGUMENT_TEXT in from_object and repr(_ARGUMENTS) not in from_object
        return not takes_object and _SPELLED_ARGUMENTS in self._try_call(_SPELLED_ARGUMENTS)

    @functools.cached_property
    def _takes_no_content(self) -> bool:
        return any(
            self._try([QUESTION, made_up_call(arguments)], TOOLS) for arguments in (_ARGUMENTS, _SPELLED_ARGUMENTS)
        )

    def _try_call(self, arguments: object) -> str:
        call = made_up_call(arguments)
        return self._try([QUESTION, call], TOOLS) + self._try([QUESTION, call | {"content": ""}], TOOLS)

    def _try(self, messages: list[Message], tools: list[Any] | None = None) -> str:
        """The text of these messages, which is empty if the template refuses them."""
        try:
            return self.render(messages, tools, {})
        except BadRecord:
            return ""


def made_up_call(arguments: object = _ARGUMENTS) -> Message:
    """An assistant's message that calls the tool in `TOOLS`."""
    call = {"type": "function", "id": RESULT["tool_call_id"], "function": {"name": "look_up", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def _with_blocks(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]} if "content" in message else message


def _with_reasoning_aliases(message: Message) -> Message:
    """The message with its reasoning under both keys that templates read, as transformers passes it."""
    reasoning = reasoning_of(message)
    return message if reasoning is None else {"thinking": reasoning, **message, "reasoning_content": reasoning}
