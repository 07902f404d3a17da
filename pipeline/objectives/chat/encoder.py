"""Turns a conversation into token ids and a loss mask, and tells what of it the chat template left out."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from pipeline.common.errors import BadRecord, SettingsError, quote
from pipeline.common.ragged import Array
from pipeline.objectives.chat.conversation import REASONING_KEYS, Conversation, Message, reasoning_of, strings_in
from pipeline.objectives.chat.locating import Locator, Rendering
from pipeline.objectives.chat.replies import TurnFormat
from pipeline.objectives.chat.sandbox import TemplateFailure
from pipeline.objectives.chat.template import ANSWER, QUESTION, ChatTemplate
from pipeline.objectives.chat.tokens import MaskedText, RenderingTokenizer
from pipeline.tokenization.escaping import nonce_of
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo

_LOCATED_KEYS = {"role", "content", "tool_calls"}
_TOOL_KEYS = {"tools", "functions", "function_calls"}  # of a message, in the layouts of single models


class _Omission(NamedTuple):
    """Content that the template left out."""

    key: str
    is_needed: bool  # whether the example teaches something else without it


class EncoderOptions(NamedTuple):
    """The settings that a `ConversationEncoder` follows."""

    max_bytes: int  # of a rendering
    variables: dict[str, Any]  # for the template; a record's own win
    train_on: str = "assistant"
    parses_literals: bool = False  # whether a special token's literal in a message is that token


class ConversationEncoder:
    """Encodes conversations with one chat template. Raises `SettingsError` if the template cannot serve."""

    def __init__(self, jinja_text: str, info: TokenizerInfo, tokenizer: Tokenizer, options: EncoderOptions) -> None:
        self._options = options
        self._tokens = RenderingTokenizer(info, tokenizer, nonce_of(info, 8))
        self._template = ChatTemplate(jinja_text, info.template_variables | options.variables, options.max_bytes)
        self._locator = Locator(self._template, nonce_of(info, 7))
        self._turn_format = functools.lru_cache(maxsize=64)(self._learn_turn_format)
        try:
            self.render(Conversation([QUESTION, ANSWER], self._template.least_tools))
        except BadRecord as bad:
            fix = "Fix the template" if isinstance(bad, TemplateFailure) else bad.fix  # the conversation is sound
            raise SettingsError(f"on one question and one answer, {bad}", f"{fix}.") from bad

    def _learn_turn_format(self, variables_json: str) -> TurnFormat:
        return TurnFormat(self._template, json.loads(variables_json), self._tokens.markers)

    def render(self, conversation: Conversation) -> MaskedText:
        """The text, and what of it is learned.

        Raises `BadRecord` if the template refuses the conversation or drops something that the example needs.
        """
        if not conversation.is_plain:
            conversation = replace(conversation, messages=list(map(self._template.adapt, conversation.messages)))
        conversation = self._escaped(conversation)
        messages = conversation.messages
        rendering = self._locator.render(conversation)
        lost_keys = self._lost_keys(rendering, conversation)

        turn_format = self._turn_format(json.dumps(conversation.variables) if conversation.variables else "{}")
        ending = turn_format.missing_ending(messages[-1])
        if ending:
            rendering = msgspec.structs.replace(rendering, text=rendering.text + ending)
        replies = turn_format.replies(rendering, messages)
        if self._options.train_on == "all":
            left_out = [(reply.start, reply.end) for reply in replies if reply.message in conversation.unweighted]
            return MaskedText(rendering.text, left_out, lost_keys, is_inverted=True)
        learned = set(conversation.replies(only_last=self._options.train_on == "last"))
        spans = [(reply.start, reply.end) for reply in replies if reply.message in learned]
        if not spans:
            raise TemplateFailure(
                "the conversation has nothing to learn from: the chat template shows none of its replies"
            )
        return MaskedText(rendering.text, spans, lost_keys)

    def tokenize(self, texts: list[MaskedText]) -> list[tuple[Array, Array]]:
        """The ids and the loss mask of each text. Any encoder for the same tokenizer gives the same."""
        # All are encoded before any is masked, which keeps the tokenizer's tables in the processor's cache.
        all_ids = [self._tokens.encode(masked.text) for masked in texts]
        tokenized = []
        for masked, ids in zip(texts, all_ids, strict=True):
            mask = self._tokens.mask(masked.text, ids, masked.spans)
            tokenized.append((ids, ~mask if masked.is_inverted else mask))
        return tokenized

    def _escaped(self, conversation: Conversation) -> Conversation:
        """The conversation with its special tokens' literals escaped, to tell them from the template's own."""
        if self._options.parses_literals or not self._tokens.special.search("\n".join(conversation.texts())):
            return conversation
        return conversation.map_texts(self._tokens.escape)

    def _lost_keys(self, rendering: Rendering, conversation: Conversation) -> set[str]:
        """The keys whose content was left out, except --ignore_keys. Raises `BadRecord` if the example needs one."""
        omissions = list(_lost_texts(rendering, conversation.messages))
        if not conversation.is_plain:
            omissions += self._unused_keys(rendering, conversation)
        needed = list(dict.fromkeys(omission.key for omission in omissions if omission.is_needed))
        unconfirmed = [quote(key) for key in needed if key not in conversation.ignored_keys]
        if unconfirmed:
            raise BadRecord(
                f"the chat template leaves out what the conversation has under {' and '.join(unconfirmed)}",
                f"Use a --chat_template that renders it, train without it with --ignore_keys {' '.join(needed)}",
            )
        return {omission.key for omission in omissions} - conversation.ignored_keys

    def _unused_keys(self, rendering: Rendering, conversation: Conversation) -> Iterator[_Omission]:
        """The tools, variables and other keys of messages that make no difference to the template's text."""
        messages = conversation.messages

        def is_same(messages: list[Message], tools: list[Any] | None) -> bool:
            try:
                return self._template.render(messages, tools, conversation.variables) == rendering.text
            except BadRecord:
                return False

        if conversation.tools and is_same(messages, None):
            yield _Omission("tools", is_needed=not _system_prompt_names_tools(conversation))
        used_names = self._template.names - {"messages", "tools"}
        unused = [value for name, value in conversation.variables.items() if name not in used_names]
        if unused:
            yield _Omission("chat_template_kwargs", is_needed=any(strings_in(unused)))  # text, and not just switches
        for role, keys in self._groups_of_other_keys(messages):
            without = [_without(message, keys) if message["role"] == role else message for message in messages]
            if is_same(without, conversation.tools):
                yield from (_Omission(key, is_needed=key in _TOOL_KEYS) for key in sorted(keys))

    def _groups_of_other_keys(self, messages: list[Message]) -> list[tuple[str, set[str]]]:
        """Each role's other keys, in the groups that one rendering is to test.

        A template treats all keys that it does not mention alike. They are one group, so that the number of
        renderings does not grow with the conversation.
        """
        groups: dict[tuple[str, str], set[str]] = defaultdict(set)
        for message in messages:
            for key, value in message.items():
                if key not in _LOCATED_KEYS and value not in ("", {}) and not _is_located_reasoning(message, key):
                    groups[message["role"], key if key in self._template.words else ""].add(key)
        return [(role, keys) for (role, _), keys in groups.items()]


def _system_prompt_names_tools(conversation: Conversation) -> bool:
    """Whether a system message lists the tools already, as in data for templates that take none."""
    rules = "\n".join(message.get("content", "") for message in conversation.messages if message["role"] == "system")
    words = set(re.findall(r"\w+(?:[.-]\w+)*", rules))
    functions = [tool.get("function", tool) for tool in conversation.tools or []]
    return all(isinstance(function, dict) and str(function.get("name")) in words for function in functions)


def _is_located_reasoning(message: Message, key: str) -> bool:
    return key in REASONING_KEYS and isinstance(message[key], str) and message[key] == reasoning_of(message)


def _without(message: Message, keys: set[str]) -> Message:
    return {name: value for name, value in message.items() if name not in keys}


def _lost_texts(rendering: Rendering, messages: list[Message]) -> Iterator[_Omission]:
    """The texts that the template left out. Raises `BadRecord` if nothing is left of a message."""
    shown = {text.message for text in rendering.placed} if rendering.lost else set()
    for index, key, text in rendering.lost:
        if index not in shown:
            raise BadRecord(
                f"the chat template drops message {index + 1}, whose role is {messages[index]['role']}"
                + (" and which calls a tool" if "tool_calls" in messages[index] else ""),
                "Use a --chat_template that renders such messages",
            )
        if key == "content" and "</think>" in text:
            yield _Omission("reasoning", is_needed=False)
        else:
            # Many models' formats have no place for reasoning, or for words beside a tool call.
            is_whole_reply = key == "content" and "tool_calls" not in messages[index]
            yield _Omission(key, is_needed=is_whole_reply or key == "tool_calls")
