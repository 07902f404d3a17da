"""Finds the stretches of a rendered conversation that the model writes itself.

A reply starts where the generation prompt ends, and runs through the tokens that close its turn. What those are is
learned once for each template, by rendering a made-up exchange. They are then looked for in the template's own text
before and after each reply's located texts, so the time is linear in the conversation's length.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from pipeline.common.errors import BadRecord, SettingsError
from pipeline.objectives.chat.conversation import Message
from pipeline.objectives.chat.locating import Placed, Rendering
from pipeline.objectives.chat.template import (
    ANSWER,
    ANSWER_TEXT,
    ARGUMENT_TEXT,
    FOLLOW_UP_TEXT,
    QUESTION,
    QUESTION_TEXT,
    RESULT,
    RESULT_TEXT,
    TOOLS,
    ChatTemplate,
    made_up_call,
)
from pipeline.tokenization.escaping import any_of

_FOLLOW_UP = {"role": "user", "content": FOLLOW_UP_TEXT}


class Reply(msgspec.Struct, frozen=True, gc=False):
    """A stretch of text that the model writes, and the index of its message."""

    start: int
    end: int
    message: int


class _Prompt(NamedTuple):
    """How the text before a reply ends."""

    closing: str = ""  # the end of the previous message's turn, from its last token on
    header: str = ""  # the generation prompt; in a template with none, what it writes before a reply's first word
    space: str = ""  # white space before the header


class TurnFormat:
    """How a template, with these variables, opens and closes the assistant's turns.

    `markers` finds the tokenizer's special and added tokens in a text.
    """

    def __init__(self, template: ChatTemplate, variables: dict[str, Any], markers: re.Pattern[str]) -> None:
        self._template = template
        self._variables = variables
        self._markers = markers
        self._atoms = re.compile(rf"{markers.pattern}|<[^<>\s]+>|\d+|[^\W\d]+|.", re.DOTALL)
        self._has_generation_prompt = self._render([QUESTION], prompt=True) != self._render([QUESTION])
        self._after_question = self._prompt_after([QUESTION], None)

        last = self._text_after(ANSWER_TEXT, [QUESTION, ANSWER])
        earlier = self._text_after(ANSWER_TEXT, [QUESTION, ANSWER, _FOLLOW_UP, ANSWER]).partition(FOLLOW_UP_TEXT)[0]
        # Some templates end with the generation prompt, whether it is asked for or not.
        if not self._has_generation_prompt and self._ends_with_header(last):
            last = self._leading_marker(last)
        self._ends_with_next_role = not self._markers.search(last)
        self._last_ending = self._leading_marker(earlier) if self._ends_with_next_role else ""
        self._reply_stops = self._stops(last, earlier)
        if not self._reply_stops:
            raise SettingsError(
                "the chat template does not end a reply with a token of its own, so the model would not learn to stop",
                "Put {{ eos_token }} or another special token right after it, or add the marker with --add_tokens.",
            )
        self._stop = _stop_pattern(self._reply_stops)

    # Learning the format.

    def _render(self, messages: list[Message], tools: list[Any] | None = None, prompt: bool = False) -> str:
        """The text of a made-up exchange, which is empty if the template refuses it."""
        with suppress(BadRecord):
            adapted = list(map(self._template.adapt, messages))
            tools = tools or self._template.least_tools
            return self._template.render(adapted, tools, self._variables | {"add_generation_prompt": prompt})
        return ""

    def _text_after(self, word: str, messages: list[Message], tools: list[Any] | None = None) -> str:
        """What the template writes after a word of a made-up exchange."""
        return self._render(messages, tools).partition(word)[2]

    def _shared_start(self, first: str, second: str) -> str:
        """The common start of two texts, which ends between two tokens or words."""
        pairs = zip(self._atoms.finditer(first), self._atoms.finditer(second), strict=False)
        return "".join(atom[0] for atom, _ in itertools.takewhile(lambda pair: pair[0][0] == pair[1][0], pairs))

    def _prompt_after(self, messages: list[Message], tools: list[Any] | None) -> _Prompt:
        word = messages[-1]["content"]
        plain = self._render(messages, tools).rpartition(word)[2]
        if self._has_generation_prompt:
            prompted = self._render(messages, tools, prompt=True).rpartition(word)[2]
        else:
            prompted = self._render([*messages, ANSWER], tools).rpartition(word)[2].rpartition(ANSWER_TEXT)[0]
        shared = self._shared_start(plain, prompted)
        last_marker = max((found.start() for found in self._markers.finditer(shared)), default=0)
        header = prompted[len(shared) :]
        return _Prompt(shared[last_marker:].lstrip(), header.lstrip(), header.removesuffix(header.lstrip()))

    @functools.cached_property
    def _after_result(self) -> _Prompt:
        prompt = self._prompt_after([QUESTION, made_up_call(), RESULT], TOOLS)
        return prompt if any(prompt) else self._after_question

    def _ends_with_header(self, last: str) -> bool:
        """Whether the text after the last reply is just what leads from a question to its answer."""
        return last == self._text_after(QUESTION_TEXT, [QUESTION, ANSWER]).rpartition(ANSWER_TEXT)[0]

    def _leading_marker(self, text: str) -> str:
        found = self._markers.match(text.lstrip())
        return found[0] if found else ""

    def _stops(self, last: str, earlier: str) -> set[str]:
        """The tokens that finish a turn, given what follows a reply that is the last and one that is not."""
        shared = self._shared_start(last, earlier)
        following = self._leading_marker(earlier[len(shared) :])
        if self._ends_with_next_role:
            return {following} - {""}
        stops = {*self._markers.findall(last)[-1:], *self._markers.findall(shared)[-1:]}
        if following and not self._markers.search(shared):
            # An earlier turn ends with another token than the last, unless that token only opens the next turn.
            before_question = self._render([QUESTION, ANSWER]).rpartition(QUESTION_TEXT)[0]
            if len(self._markers.findall(earlier)) > 1 or following not in before_question:
                stops.add(following)
        return stops

    @functools.cached_property
    def _call_stops(self) -> set[str]:
        """The tokens that finish a turn of tool calls."""
        last = self._text_after(ARGUMENT_TEXT, [QUESTION, made_up_call()], TOOLS)
        earlier = self._text_after(ARGUMENT_TEXT, [QUESTION, made_up_call(), RESULT], TOOLS).partition(RESULT_TEXT)[0]
        if self._ends_with_next_role:
            return self._stops(last, earlier)
        return set(self._markers.findall(last)[-1:])

    @functools.cached_property
    def _any_stop(self) -> re.Pattern[str]:
        """Finds the end of a turn in a conversation that has more than questions and answers."""
        stops = self._reply_stops | self._call_stops
        if self._ends_with_next_role:
            after_answer = self._text_after(ANSWER_TEXT, [QUESTION, ANSWER, {"role": "system", "content": "Rule"}])
            stops |= {self._leading_marker(after_answer)} - {""}
        return _stop_pattern(stops)

    # Using it.

    def missing_ending(self, last: Message) -> str:
        """The token to add after the last message, where only the next role's token would end its turn."""
        if last["role"] != "assistant" or not self._ends_with_next_role or self._template.has_generation_tags:
            return ""
        return min(self._call_stops, default=self._last_ending) if "tool_calls" in last else self._last_ending

    def replies(self, rendering: Rendering, messages: list[Message]) -> list[Reply]:
        """The stretches that the model writes, in order."""
        if self._template.has_generation_tags:
            return list(_generated_replies(rendering, messages))
        text = rendering.text
        placed = [
            place for place in rendering.placed if not place.is_repeat or messages[place.message]["role"] != "assistant"
        ]
        replies: list[Reply] = []
        for first, last in _runs_of_reply_texts(placed, messages):
            index = placed[first].message
            gap_start = placed[first - 1].end if first else 0
            gap_end = placed[last + 1].start if last + 1 < len(placed) else len(text)
            is_continued = bool(replies) and replies[-1].message == index
            follows_result = is_continued or (index > 0 and messages[index - 1]["role"] == "tool")
            start = self._start(text, gap_start, placed[first], follows_result)
            end = self._end(text, placed[last], gap_end, messages)
            replies.append(Reply(start, end, index))
        return replies

    def _start(self, text: str, gap_start: int, first: Placed, follows_result: bool) -> int:
        """Where a reply starts, given its first text and where the text before that ends."""
        prompt = self._after_result if follows_result else self._after_question
        if first.key == "content" and not self._has_generation_prompt:
            # Where only a space follows the prompt, as after Mistral's [/INST], the model writes that too.
            has_space = not prompt.header and text.endswith(prompt.space, gap_start, first.start)
            return first.start - len(prompt.space) if has_space else first.start
        for cue in (prompt.header, self._after_question.header if self._has_generation_prompt else "", prompt.closing):
            end = self._end_of_cue(cue, text, gap_start, first.start) if cue else None
            if end is not None:
                # An empty thinking block continues the prompt's line break, and the two are one token.
                while end < first.start and text[end - 1 : end + 1] == "\n\n":
                    end += 1
                return end
        if first.key != "content":
            raise _cannot_place(first, "start")
        return first.start

    def _end_of_cue(self, cue: str, text: str, start: int, stop: int) -> int | None:
        """The end of the longest match with the start of `cue` that begins between `start` and `stop`.

        A generation prompt may open a thinking block that earlier turns lack, or hold the number of the turn.
        """
        before_block, line_break, _ = cue.partition("\n<")
        for wanted in (cue, before_block + line_break[:1]):
            position = text.find(wanted, start, stop + len(wanted))
            if position >= 0:
                return position + len(wanted)
        atoms = _atom_patterns(self._atoms, cue)
        matches = []
        for found in atoms[0].finditer(text, start, stop):
            end = found.end()
            for atom in atoms[1:]:
                following = atom.match(text, end)
                if not following:
                    break
                end = following.end()
            matches.append((end - found.start(), -end))
        return -max(matches)[1] if matches else None

    def _end(self, text: str, last: Placed, gap_end: int, messages: list[Message]) -> int:
        """Where a reply ends, given its last text and where the next text starts."""
        found = None if "tool_calls" in messages[last.message] else self._stop.search(text, last.end, gap_end)
        found = found or self._any_stop.search(text, last.end, gap_end)
        if found:
            return found.end()
        if last.key == "tool_calls":
            raise _cannot_place(last, "end")
        return last.end


def _stop_pattern(stops: set[str]) -> re.Pattern[str]:
    """Finds a run of these tokens."""
    stop = any_of(stops).pattern
    return re.compile(rf"(?:{stop})(?:\s*(?:{stop}))*")


@functools.lru_cache(maxsize=64)
def _atom_patterns(atoms: re.Pattern[str], cue: str) -> list[re.Pattern[str]]:
    return [re.compile(r"\d+" if atom.isdecimal() else re.escape(atom)) for atom in atoms.findall(cue)]


def _runs_of_reply_texts(placed: list[Placed], messages: list[Message]) -> list[list[int]]:
    """The first and last index of each run of one reply's texts. A tool's result may come between two runs."""
    runs: list[list[int]] = []
    for index, text in enumerate(placed):
        if messages[text.message]["role"] != "assistant":
            continue
        if runs and runs[-1][1] == index - 1 and placed[index - 1].message == text.message:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return runs


def _generated_replies(rendering: Rendering, messages: list[Message]) -> Iterator[Reply]:
    """The stretches that `{% generation %}` marks, each with the reply whose text it holds or is next to."""
    placed = [text for text in rendering.placed if not text.is_repeat]
    following = 0
    owner = next((index for index, message in enumerate(messages) if message["role"] == "assistant"), 0)
    for start, end in rendering.generated:
        while following < len(placed) and placed[following].start < start:
            following += 1
        inside = [text for text in placed[following : following + 1] if text.end <= end]
        neighbours = [*inside, *placed[max(0, following - 1) : following + 1]]
        owner = next((text.message for text in neighbours if messages[text.message]["role"] == "assistant"), owner)
        yield Reply(start, end, owner)


def _cannot_place(text: Placed, side: str) -> BadRecord:
    return BadRecord(
        f"the chat template does not show the {side} of message {text.message + 1}, so the loss mask cannot be placed",
        "Put {% generation %} around the replies in a --chat_template",
    )
