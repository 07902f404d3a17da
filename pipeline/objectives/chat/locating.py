"""Finds where the texts of a conversation's messages are in its rendering.

The conversation is rendered once more, with a numbered mark at both ends of each text. If the result is the same but
for the marks, they show where each text went, and which were dropped. A template may trim a text or take it apart at
its tags, so the marks move inwards until they no longer disturb it.

Most conversations need no second rendering: they are their messages' texts set into the same outline as any other
conversation with these roles, and comparing the rendering with that outline proves it.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from pipeline.common.errors import BadRecord
from pipeline.objectives.chat.conversation import REASONING_KEYS, Conversation, Message, common_prefix
from pipeline.objectives.chat.template import ChatTemplate

Span = tuple[int, int]  # a start and an end, in characters
_TAG = r"<[^<>\s]*>|\[/?[A-Z_]+\]|/\w+"  # as in <think>, [THINK] and /no_think
_TAG_OR_WORD = re.compile(rf"{_TAG}|(\w+)")
_TAG_ENDING = re.compile(r"^[^<\s]*>")  # which a dropped tag may share with the template's own
_NUMBER_DIGITS = 7


class MessageText(NamedTuple):
    """One text of a message: its content, its reasoning, or the name of a tool that it calls."""

    message: int
    key: str
    text: str


class Placed(msgspec.Struct, frozen=True, order=True, gc=False):
    """One occurrence of a message's text in the rendering. Every message makes one, and a struct is quick to make."""

    start: int
    end: int
    message: int
    key: str
    is_repeat: bool = False  # as when a tool's name also heads its result


class Rendering(msgspec.Struct, frozen=True):
    """A rendered conversation, and where its messages' texts are."""

    text: str
    placed: list[Placed]  # in the order of the text
    generated: list[Span]  # by `{% generation %}`
    lost: list[MessageText]  # texts that are missing, wholly or in part


class _Located(NamedTuple):
    """Where the texts are, and which are missing."""

    placed: list[Placed]
    lost: list[MessageText]


class Locator:
    """Renders conversations and finds their texts. `nonce` is a run of digits that no message holds."""

    def __init__(self, template: ChatTemplate, nonce: str) -> None:
        self._template = template
        self._nonce = nonce
        self._mark = re.compile(rf"{nonce}(\d{{{_NUMBER_DIGITS}}})")
        self._generation_marks = {"generation_start": self._spell(0), "generation_end": self._spell(1)}
        self._outline = functools.lru_cache(maxsize=256)(self._learn_outline)

    def _spell(self, number: int) -> str:
        """A mark. It is all digits, so that neither escaping nor a change of case alters it."""
        return self._nonce + str(number).zfill(_NUMBER_DIGITS)

    def _remove_marks(self, marked: str) -> tuple[str, dict[int, list[int]]]:
        """The text without its marks, and the positions in it of each mark, by number."""
        pieces = self._mark.split(marked)
        positions = defaultdict(list)
        for number, position in zip(pieces[1::2], itertools.accumulate(map(len, pieces[::2])), strict=False):
            positions[int(number)].append(position)
        return "".join(pieces[::2]), positions

    def render(self, conversation: Conversation) -> Rendering:
        """Raises `BadRecord` if the template refuses the conversation, or if its texts cannot be found."""
        messages = conversation.messages
        if self._template.has_generation_tags:
            variables = conversation.variables | self._generation_marks
            text, positions = self._remove_marks(self._template.render(messages, conversation.tools, variables))
            generated = list(zip(positions[0], positions[1], strict=False))
        else:
            text = self._template.render(messages, conversation.tools, conversation.variables)
            generated = []
        outline = self._outline(tuple([message["role"] for message in messages])) if conversation.is_plain else None
        placed = _fit(outline, text, messages) if outline else None
        if placed:
            return Rendering(text, placed, generated, [])
        placed, lost = self._locate_by_marks(text, conversation)
        return Rendering(text, placed, generated, lost)

    def _learn_outline(self, roles: tuple[str, ...]) -> list[str] | None:
        """What the template writes before each plain message's text, and after the last; None if it drops one."""
        messages = [{"role": role, "content": "Text"} for role in roles]
        try:
            text = self._template.render(messages, None, {})
            placed, _ = self._locate_by_marks(text, Conversation(messages))
        except BadRecord:
            return None
        if [place.message for place in placed] != list(range(len(roles))):
            return None
        starts = [0, *(place.end for place in placed)]
        ends = [*(place.start for place in placed), len(text)]
        return [text[start:end] for start, end in zip(starts, ends, strict=True)]

    def _locate_by_marks(self, text: str, conversation: Conversation) -> _Located:
        best = None
        for originals, cuts in _ways_to_mark(_message_texts(conversation.messages)):
            messages = self._marked(conversation.messages, originals, cuts)
            try:
                marked = self._template.render(messages, conversation.tools, conversation.variables)
            except BadRecord:
                continue
            unmarked, positions = self._remove_marks(marked)
            if unmarked != text:
                continue
            located = _read_marks(text, positions, originals, cuts)
            if not located.lost:
                return located
            if best is None or len(located.lost) < len(best.lost):
                best = located
        if best is None:
            raise BadRecord(
                "the chat template rewrites the messages so that they cannot be found, nor the loss mask placed",
                "Use a --chat_template that keeps each message's words",
            )
        return best

    def _marked(self, messages: list[Message], originals: list[MessageText], cuts: list[Span]) -> list[Message]:
        marked = [message.copy() for message in messages]
        for message in marked:
            if "tool_calls" in message:
                message["tool_calls"] = list(message["tool_calls"])
        calls_done = dict.fromkeys(range(len(messages)), 0)
        for number, ((index, key, text), (start, end)) in enumerate(zip(originals, cuts, strict=True), 1):
            text = text[:start] + self._spell(2 * number) + text[start:end] + self._spell(2 * number + 1) + text[end:]
            message = marked[index]
            if key == "content":
                message[key] = text
            elif key == "tool_calls":
                calls = message[key]
                call = calls[calls_done[index]]
                calls[calls_done[index]] = call | {"function": call["function"] | {"name": text}}
                calls_done[index] += 1
            else:
                message |= {alias: text for alias in REASONING_KEYS if message.get(alias) == messages[index][key]}
        return marked


def _fit(outline: list[str], text: str, messages: list[Message]) -> list[Placed] | None:
    """Where the messages' texts are, if `text` is the outline filled with them, whole or trimmed."""
    placed = []
    end = 0
    for index, message in enumerate(messages):
        gap = outline[index]
        content = message["content"]
        start = end + len(gap)
        if not text.startswith(content, start):
            content = content.strip()
            if not text.startswith(content, start):
                return None
        if not text.startswith(gap, end):
            return None
        end = start + len(content)
        placed.append(Placed(start, end, index, "content"))
    return placed if text[end:] == outline[-1] else None


def _message_texts(messages: list[Message]) -> list[MessageText]:
    """The texts to find in the rendering, in the order of the messages."""
    originals = []
    for index, message in enumerate(messages):
        if len(message) > 2:
            key = next((key for key in REASONING_KEYS if key in message), None)
            if key and isinstance(message[key], str) and message[key].strip():
                originals.append(MessageText(index, key, message[key]))
        if "tool_calls" not in message:
            originals.append(MessageText(index, "content", message["content"]))
            continue
        if message.get("content", "").strip():
            originals.append(MessageText(index, "content", message["content"]))
        originals += [MessageText(index, "tool_calls", call["function"]["name"]) for call in message["tool_calls"]]
    return originals


def _ways_to_mark(originals: list[MessageText]) -> Iterator[tuple[list[MessageText], list[Span]]]:
    """Yields the texts to mark and the span to mark in each. Later ways tell less, but disturb a template less."""
    tried = []
    placements: list[Callable[[str], Span]] = [lambda text: (0, len(text)), _stripped, _first_to_last_word]
    for marks_blanks, placement in itertools.product((True, False), placements):
        chosen = [
            original for original in originals if marks_blanks or original.text.strip() or original.key != "content"
        ]
        cuts = [placement(original.text) for original in chosen]
        if cuts not in tried:
            tried.append(cuts)
            yield chosen, cuts


def _stripped(text: str) -> Span:
    end = len(text.rstrip())
    return min(end, len(text) - len(text.lstrip())), end


def _first_to_last_word(text: str) -> Span:
    """From the first to the last word that is not a tag."""
    first = next((found for found in _TAG_OR_WORD.finditer(text) if found[1]), None)
    if first is None:
        return _stripped(text)
    # A tag holds no space, so the search can start at one near the end.
    near_end = max(0, text.rfind(" ", 0, max(0, len(text) - 100)))
    ends = [found.end() for found in _TAG_OR_WORD.finditer(text, near_end) if found[1]]
    return first.start(), (ends or [found.end() for found in _TAG_OR_WORD.finditer(text) if found[1]])[-1]


def _read_marks(text: str, positions: dict[int, list[int]], originals: list[MessageText], cuts: list[Span]) -> _Located:
    """Turns the positions of the marks into the place of each text. A text with a mark or a word missing is lost."""
    placed = []
    lost = []
    for number, (original, cut) in enumerate(zip(originals, cuts, strict=True), 1):
        starts = positions.get(2 * number, [])
        ends = positions.get(2 * number + 1, [])
        if starts and len(starts) == len(ends):
            placed.append(
                Placed(*_widened(text, starts[0], ends[0], original.text, cut), original.message, original.key)
            )
            for start, end in zip(starts[1:], ends[1:], strict=True):
                placed.append(Placed(start, end, original.message, original.key, is_repeat=True))
            if _has_all_words(text[starts[0] : ends[0]], original.text[cut[0] : cut[1]]):
                continue
        elif ends:
            kept = common_prefix(original.text[: cut[1]][::-1], text[max(0, ends[0] - cut[1]) : ends[0]][::-1])
            start = ends[0] - len(_TAG_ENDING.sub("", kept[::-1]).lstrip())
            placed.append(Placed(start, ends[0], original.message, original.key))
        elif starts:
            kept = common_prefix(original.text[cut[0] :], text[starts[0] : starts[0] + len(original.text)])
            placed.append(Placed(starts[0], starts[0] + len(kept.rstrip()), original.message, original.key))
        if original.text.strip():
            lost.append(original)
    return _Located(sorted(placed), lost)


def _widened(text: str, start: int, end: int, original: str, cut: Span) -> Span:
    """Widens the span between two marks by the ends of the original outside them, if the template kept those."""
    if cut[0]:
        head = original[: cut[0]].lstrip()
        start -= len(head) if text.endswith(head, 0, start) else 0
    if cut[1] < len(original):
        tail = original[cut[1] :].rstrip()
        end += len(tail) if text.startswith(tail, end) else 0
    return start, end


def _has_all_words(rendered: str, original: str) -> bool:
    """Whether the original's words came through in order. Escaping may have altered all but the ASCII ones."""
    if rendered == original:
        return True
    rendered = rendered.lower()
    position = 0
    for stretch in re.split(_TAG, original):
        stretch = stretch.strip().lower()
        for word in [stretch] if rendered.find(stretch, position) >= 0 else re.findall("[a-z0-9]+", stretch):
            position = rendered.find(word, position)
            if position < 0:
                return False
            position += len(word)
    return True
