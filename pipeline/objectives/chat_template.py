"""Renders a conversation with a Jinja chat template, as transformers does, and finds the replies in the result."""

import datetime
import functools
import itertools
import json
import re
import sys
from collections.abc import Callable, Sized
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import jinja2
import jinja2.ext
import jinja2.runtime
import jinja2.sandbox
import jinja2.visitor
from jinja2 import nodes

from pipeline.batches.texts import Turn
from pipeline.errors import BadRecord, SettingsError, size_text

FIXED_DATE = datetime.datetime(2024, 7, 26)  # the one that Llama 3's template falls back to
MAX_STEPS = 1_000_000  # for the shortest conversation; a step is one round of a loop
STEPS_PER_CALL = 5
BYTES_PER_STEP = 512  # handling this much text is a step too
MAX_NUMBER_BITS = 10_000
_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice"}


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


class _Budget:
    """The steps that one rendering has left, and the size that a value may have."""

    def __init__(self, variables: dict[str, Any], max_bytes: int) -> None:
        self._variables = variables
        self._max_bytes = max_bytes
        self._limit = MAX_STEPS
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps <= self._limit:
            return
        if self._limit == MAX_STEPS:
            # Real templates look through all messages for each message.
            self._limit += len(repr(self._variables)) + 20 * len(self._variables["messages"]) ** 2
        if self._steps > self._limit:
            raise SettingsError(
                f"the chat template does not finish within its limit of {self._limit:,} steps",
                "Look for a loop or a macro that does not end, or pass another --chat_template.",
            )

    def allocate(self, size: int) -> None:
        """Accounts for a value of this size, before it is made."""
        if size > self._max_bytes:
            raise BadRecord(
                f"the chat template makes more than {size_text(self._max_bytes)} of text",
                "Look for a loop in the template that does not end, or raise --max_record_bytes",
            )
        if size >= BYTES_PER_STEP:
            self.spend(size // BYTES_PER_STEP)

    def size_of(self, value: Any) -> int:
        """About the bytes that a value takes, counting what it holds twice as twice."""
        if isinstance(value, str):
            return len(value) if value.isascii() else sys.getsizeof(value)
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list | tuple):
            self.spend(len(value))
            return 8 * len(value) + sum(map(self.size_of, value))
        return 8


_budget: ContextVar[_Budget] = ContextVar("budget")


def _count_items(items: Any) -> Any:
    items = items if isinstance(items, Sized) else list(items)
    _budget.get().spend(len(items))
    return items


def _count_size(value: Any) -> Any:
    if type(value) is not str or len(value) >= BYTES_PER_STEP:
        budget = _budget.get()
        budget.allocate(budget.size_of(value))
    return value


def _concatenate(parts: tuple[Any, ...]) -> str:
    return "".join(map(str, _count_size(parts)))


def _count_call(name: str, subject: Any, arguments: tuple[Any, ...]) -> None:
    """Accounts for a method or a filter, and for the result of those that can multiply a size."""
    budget = _budget.get()
    budget.spend(STEPS_PER_CALL)
    size = len(subject) if isinstance(subject, str) else 0
    if name == "replace" and size and len(arguments) > 1:
        size += subject.count(str(arguments[0])) * len(str(arguments[1]))
    elif name == "join" and arguments and isinstance(subject, Sized) and isinstance(arguments[0], Sized):
        size = len(subject) * len(arguments[0])
    elif name in _PADDING:
        lines = subject.count("\n") + 1 if size else 8
        size += lines * sum(width for width in arguments if isinstance(width, int))
    elif name == "list":
        budget.spend(size)
    budget.allocate(size)


def _counted_filter(name: str, function: Callable[..., Any], position: int) -> Callable[..., Any]:
    """The filter, with its work counted. Its subject is the argument at `position`."""

    @functools.wraps(function)
    def counted(*arguments: Any, **options: Any) -> Any:
        _count_call(name, arguments[position], (*arguments[position + 1 :], *options.values()))
        return function(*arguments, **options)

    return counted


class _AddCounting(jinja2.visitor.NodeTransformer):
    """Rewrites a parsed template so that it counts what the sandbox has no hook for."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = self._through("count_items", node.iter)
        return node

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [part if self._is_short(part) else self._through("count_size", part) for part in node.nodes]
        return node

    def visit_CallBlock(self, node: nodes.CallBlock) -> nodes.Node:
        node.body = [self.visit(child) for child in node.body]  # its call has to stay a bare call
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return self._through("concatenate", nodes.Tuple(node.nodes, "load", lineno=node.lineno))

    def visit_List(self, node: nodes.Expr) -> nodes.Node:
        return self._through("count_size", self.generic_visit(node))

    visit_Dict = visit_Mod = visit_Call = visit_List

    @staticmethod
    def _is_short(node: nodes.Node) -> bool:
        return isinstance(node, nodes.TemplateData) and len(node.data) < BYTES_PER_STEP

    @staticmethod
    def _through(name: str, node: nodes.Node) -> nodes.Filter:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _LimitedSandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """transformers' environment for templates, which also counts their work against the current budget."""

    intercepted_binops = frozenset({"+", "*", "**"})

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag])
        self.globals |= {"raise_exception": _refuse, "strftime_now": FIXED_DATE.strftime}
        del self.globals["lipsum"]  # random text, of any length
        self.filters["tojson"] = _to_json
        for name in ("center", "indent", "batch", "list", "tojson", "trim", "upper", "lower"):
            self.filters[name] = _counted_filter(name, self.filters[name], 0)
        for name in ("join", "replace"):  # Jinja passes these its context first
            self.filters[name] = _counted_filter(name, self.filters[name], 1)
        self.filters |= {"count_items": _count_items, "count_size": _count_size, "concatenate": _concatenate}

    def compile_counted(self, source: str) -> jinja2.Template:
        return self.from_string(_AddCounting().visit(self.parse(source)).set_environment(self))

    def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if isinstance(function, jinja2.runtime.LoopContext):  # a recursive loop
            arguments = tuple(map(_count_items, arguments))
            _budget.get().spend(STEPS_PER_CALL * sum(map(len, arguments)))
        subject = getattr(function, "__self__", None)
        _count_call(function.__name__ if isinstance(subject, str) else "", subject, arguments)
        return super().call(context, function, *arguments, **options)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        budget = _budget.get()
        if operator == "+":
            budget.allocate(budget.size_of(left) + budget.size_of(right))
        elif isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > MAX_NUMBER_BITS:
                raise OverflowError(f"it makes a number over the limit of {MAX_NUMBER_BITS:,} bits")
        elif isinstance(right, int):
            budget.allocate(budget.size_of(left) * right)
        elif isinstance(left, int):
            budget.allocate(budget.size_of(right) * left)
        return self.binop_table[operator](left, right)


class ChatTemplate:
    """`nonce` is letters and digits that no message holds."""

    def __init__(self, source: str, special_tokens: dict[str, str], nonce: str, max_bytes: int = 256_000_000) -> None:
        self._max_bytes = max_bytes
        try:
            self._template = _LimitedSandbox().compile_counted(source)
        except jinja2.TemplateSyntaxError as error:
            raise SettingsError(
                f"the chat template, line {error.lineno}: {error.message}", "Fix the template."
            ) from error
        self._variables = {**special_tokens, "add_generation_prompt": False, "tools": None, "documents": None}
        self._nonce = nonce
        self._mark = re.compile(f"{nonce}m(\\d+)x")

    def text(self, turns: list[Turn]) -> str:
        variables = {"messages": [{"role": role, "content": text} for role, text in turns], **self._variables}
        budget = _Budget(variables, self._max_bytes)
        _budget.set(budget)
        try:
            pieces = list(self._template.generate(variables))
            budget.allocate(sum(map(len, pieces)))
            return "".join(pieces)
        except (BadRecord, SettingsError):
            raise
        except RecursionError as error:
            raise BadRecord("the chat template calls itself deeper than Python's recursion limit") from error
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
