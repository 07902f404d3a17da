"""Renders a conversation with a Jinja chat template, as transformers does, and finds the replies in the result."""

import datetime
import itertools
import json
import re
from typing import Any, NamedTuple, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from pipeline.batches.texts import Turn
from pipeline.errors import BadRecord, SettingsError

FIXED_DATE = datetime.datetime(2024, 7, 26)  # the one that Llama 3's template falls back to


class Rendered(NamedTuple):
    text: str
    spans: list[tuple[int, int]]  # where each message's words are


class _GenerationTag(jinja2.ext.Extension):
    """transformers' `{% generation %}` marks replies for its own mask. We find them without it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    """`nonce` is letters and digits that no message holds."""

    def __init__(self, source: str, special_tokens: dict[str, str], nonce: str) -> None:
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals |= {"raise_exception": _refuse, "strftime_now": FIXED_DATE.strftime}
        try:
            self._template = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise SettingsError(
                f"the chat template, line {error.lineno}: {error.message}", "Fix the template."
            ) from error
        self._variables = {**special_tokens, "add_generation_prompt": False, "tools": None, "documents": None}
        self._nonce = nonce
        self._mark = re.compile(f"{nonce}m(\\d+)x")

    def text(self, turns: list[Turn]) -> str:
        try:
            return self._template.render(messages=[{"role": r, "content": t} for r, t in turns], **self._variables)
        except Exception as error:  # a template is a program, and can fail in any way
            raise BadRecord(f"the chat template refuses the conversation: {error}") from error

    def render(self, turns: list[Turn]) -> Rendered:
        """Renders once more with a mark at both ends of each message. If all marks come through, and the text is
        otherwise the same, they show where the messages are. A template may trim, so marks may move inwards."""
        text = self.text(turns)
        for left, right in itertools.product((False, True), repeat=2):
            pieces = self._mark.split(self.text([self._marked(n, turn, left, right) for n, turn in enumerate(turns)]))
            marks = list(map(int, pieces[1::2]))
            if "".join(pieces[::2]) != text or sorted(marks) != list(range(2 * len(turns))):
                continue
            places = dict(zip(marks, itertools.accumulate(map(len, pieces[::2])), strict=False))
            spans = [(places[2 * number], places[2 * number + 1]) for number in range(len(turns))]
            if all(
                text[start:end].strip() == turn.text.strip() for (start, end), turn in zip(spans, turns, strict=True)
            ):
                return Rendered(text, spans)
        raise BadRecord(
            "the chat template drops, repeats or rewrites a message, so the loss mask cannot be placed",
            "Use a --chat_template that keeps each message as it is",
        )

    def _marked(self, number: int, turn: Turn, trim_left: bool, trim_right: bool) -> Turn:
        text = turn.text
        start = len(text) - len(text.lstrip()) if trim_left else 0
        end = max(start, len(text.rstrip())) if trim_right else len(text)
        opening, closing = (f"{self._nonce}m{2 * number + side}x" for side in (0, 1))
        return Turn(turn.role, text[:start] + opening + text[start:end] + closing + text[end:])
