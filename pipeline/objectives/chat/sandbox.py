"""Runs a Jinja template in transformers' environment, with limits on its time and memory.

A template is a program from a model's repository, and may never end. Its loops, calls and values are counted, so the
limits are the same on every machine and in every thread.
"""

import datetime
import functools
import json
import sys
from collections.abc import Callable, Sized
from contextvars import ContextVar
from operator import add
from typing import Any, NamedTuple, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.runtime
import jinja2.sandbox
import jinja2.utils
import jinja2.visitor
from jinja2 import nodes

from pipeline.common.errors import BadRecord, SettingsError, printable, size_text

FIXED_DATE = datetime.datetime(2024, 7, 26)  # the one that Llama 3's template falls back to
MAX_STEPS = 1_000_000  # for the shortest conversation; a step is one round of a loop
STEPS_PER_CALL = 5
BYTES_PER_STEP = 512  # handling this much text is a step too
MAX_NUMBER_BITS = 10_000
_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice"}
_COUNTING_SIZE = ("count_size", "concatenate", "add_up")  # the filters that count their result
_LOOP_ATTRIBUTES = frozenset({"first", "last", "index", "index0", "length", "previtem", "nextitem"})
_DICT_ATTRIBUTES = frozenset(dir(dict))

# Methods that change nothing and whose result is no larger than their subject, so that they need no checks.
_HARMLESS_METHODS: dict[type, frozenset[str]] = {
    str: frozenset({"startswith", "endswith", "strip", "lstrip", "rstrip"}),
    dict: frozenset({"get", "items", "keys", "values"}),
}

_budget: ContextVar["_Budget"] = ContextVar("budget")  # of the rendering that this thread is running


class TemplateFailure(BadRecord):
    """The template fails on a conversation, and nothing shows which of the two is at fault."""


class TemplateKind(NamedTuple):
    """The words by which messages speak of a template."""

    title: str
    subject: str  # that it renders
    flag: str
    syntax_fix: str = "Fix the template."


_CHAT = TemplateKind("the chat template", "conversation", "--chat_template")


class SandboxedTemplate:
    """A compiled template, which may make at most `max_bytes` of text."""

    def __init__(
        self, jinja_text: str, max_bytes: int, kind: TemplateKind = _CHAT, sandbox: "LimitedSandbox | None" = None
    ) -> None:
        self._max_bytes = max_bytes
        self._kind = kind
        sandbox = sandbox or LimitedSandbox()
        try:
            tree = sandbox.parse(jinja_text)
            names = {name.name for name in tree.find_all(nodes.Name)}
            self._template = sandbox.from_string(_AddCounting().visit(tree).set_environment(sandbox))
        except jinja2.TemplateSyntaxError as error:
            raise SettingsError(f"{kind.title}, line {error.lineno}: {error.message}", kind.syntax_fix) from error
        self._globals = dict(sandbox.globals)
        self._template.globals = {}  # `render` passes them itself, several times faster
        self.names = names  # of the variables that it mentions
        self.has_generation_tags = "generation_start" in names

    def render(self, variables: dict[str, Any]) -> str:
        """The template's text. Raises `BadRecord` if it fails, and `SettingsError` if it does not end."""
        budget = _Budget(variables, self._max_bytes, self._kind)
        token = _budget.set(budget)
        try:
            context = self._template.new_context(self._globals | variables, shared=True)
            pieces = list(self._template.root_render_func(context))
            budget.allocate(sum(map(len, pieces)))
            return "".join(pieces)
        except (BadRecord, SettingsError):
            raise
        except RecursionError as error:
            raise TemplateFailure(f"{self._kind.title} calls itself deeper than Python's recursion limit") from error
        except Exception as error:  # a template can fail in any way
            found = f"its error: {printable(str(error))}"  # which may quote the record
            raise TemplateFailure(f"{self._kind.title} refuses the {self._kind.subject}", found=found) from error
        finally:
            _budget.reset(token)


class LimitedSandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """transformers' environment for templates, which also counts their work against the current budget."""

    intercepted_binops = frozenset({"*", "**"})

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag])
        self.globals |= {"raise_exception": _refuse, "strftime_now": FIXED_DATE.strftime}
        del self.globals["lipsum"]  # random text, of any length
        self.filters["tojson"] = _to_json
        for name in ("center", "indent", "batch", "list", "tojson", "trim", "upper", "lower"):
            self.filters[name] = _counted_filter(name, self.filters[name], 0)
        for name in ("join", "replace"):  # Jinja passes these its context first
            self.filters[name] = _counted_filter(name, self.filters[name], 1)
        self.filters |= {"count_items": _count_items, "count_size": _count_size}
        self.filters |= {"concatenate": _concatenate, "add_up": _add_up}

    def getattr(self, subject: Any, attribute: str) -> Any:
        # Most of a template's time goes here, where Jinja finds a key by first failing to find an attribute.
        if type(subject) is dict and attribute not in _DICT_ATTRIBUTES:
            return subject[attribute] if attribute in subject else self.undefined(obj=subject, name=attribute)
        if type(subject) is jinja2.runtime.LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(subject, attribute)
        if type(subject) is jinja2.utils.Namespace and not attribute.startswith("_") and hasattr(subject, attribute):
            value = getattr(subject, attribute)
            if not callable(value):
                return value
        if attribute in _HARMLESS_METHODS.get(type(subject), ()):
            return getattr(subject, attribute)
        return super().getattr(subject, attribute)

    def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if isinstance(function, jinja2.runtime.LoopContext):  # a recursive loop
            arguments = tuple(map(_count_items, arguments))
            _budget.get().spend(STEPS_PER_CALL * sum(map(len, arguments)))
        subject = getattr(function, "__self__", None)
        if type(subject) in _HARMLESS_METHODS and function.__name__ in _HARMLESS_METHODS[type(subject)]:
            return function(*arguments)
        _count_call(function.__name__ if isinstance(subject, str) else "", subject, arguments)
        return super().call(context, function, *arguments, **options)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        budget = _budget.get()
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > MAX_NUMBER_BITS:
                raise OverflowError(f"it makes a number over the limit of {MAX_NUMBER_BITS:,} bits")
        elif isinstance(right, int):
            budget.allocate(budget.size_of(left) * right)
        elif isinstance(left, int):
            budget.allocate(budget.size_of(right) * left)
        return self.binop_table[operator](left, right)


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}`, which writes the variables `generation_start` and `generation_end` around its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.Name(name, "load")]) for name in ("generation_start", "generation_end"))
        return nodes.Scope([start, *body, end]).set_lineno(line)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """The filter `tojson`, without the escaping of HTML that Jinja's own has."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class _AddCounting(jinja2.visitor.NodeTransformer):
    """Rewrites a parsed template so that it counts what the sandbox has no hook for."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = self._through("count_items", node.iter)
        return node

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [child if self._is_short(child) else self._through("count_size", child) for child in node.nodes]
        return node

    def visit_CallBlock(self, node: nodes.CallBlock) -> nodes.Node:
        node.body = [self.visit(child) for child in node.body]  # its call has to stay a bare call
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return self._through("concatenate", nodes.Tuple(node.nodes, "load", lineno=node.lineno))

    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        """Counts a whole chain of + at once: afterwards if it can at most double a size, and else beforehand."""
        terms = [self.visit(term) for term in _terms_of(node)]
        if sum(not isinstance(term, nodes.Const) for term in terms) > 2:
            return self._through("add_up", nodes.Tuple(terms, "load", lineno=node.lineno))
        return self._through("count_size", functools.reduce(functools.partial(nodes.Add, lineno=node.lineno), terms))

    def visit_List(self, node: nodes.Expr) -> nodes.Node:
        return self._through("count_size", self.generic_visit(node))

    visit_Dict = visit_Mod = visit_Call = visit_List

    @staticmethod
    def _is_short(node: nodes.Node) -> bool:
        return isinstance(node, nodes.TemplateData) and len(node.data) < BYTES_PER_STEP

    @staticmethod
    def _through(name: str, node: nodes.Node) -> nodes.Filter:
        if isinstance(node, nodes.Filter) and name == "count_size" and node.name in _COUNTING_SIZE:
            return node
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _terms_of(node: nodes.Expr) -> list[nodes.Expr]:
    return [*_terms_of(node.left), node.right] if isinstance(node, nodes.Add) else [node]


class _Budget:
    """The steps that one rendering has left, and the size that a value may have."""

    def __init__(self, variables: dict[str, Any], max_bytes: int, kind: TemplateKind) -> None:
        self._kind = kind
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
            messages = self._variables.get("messages")
            self._limit += len(repr(self._variables)) + (20 * len(messages) ** 2 if isinstance(messages, list) else 0)
        if self._steps > self._limit:
            raise SettingsError(
                f"{self._kind.title} does not finish within its limit of {self._limit:,} steps",
                f"Look for a loop or a macro that does not end, or pass another {self._kind.flag}.",
            )

    def allocate(self, size: int) -> None:
        """Accounts for a value of this size, before it is made."""
        if size > self._max_bytes:
            raise BadRecord(
                f"{self._kind.title} makes more than {size_text(self._max_bytes)} of text",
                "Look for a loop in the template that does not end, or raise --max_record_bytes",
            )
        if size >= BYTES_PER_STEP:
            self.spend(size // BYTES_PER_STEP)

    def size_of(self, value: Any) -> int:
        """About how many bytes a value takes. An object that it holds twice counts twice."""
        if isinstance(value, str):
            return len(value) if value.isascii() else sys.getsizeof(value)
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list | tuple):
            self.spend(len(value))
            return 8 * len(value) + sum(map(self.size_of, value))
        return 8


def _count_items(items: Any) -> Any:
    items = items if isinstance(items, Sized) else list(items)
    _budget.get().spend(len(items))
    return items


def _count_size(value: Any) -> Any:
    if type(value) is not str or len(value) >= BYTES_PER_STEP:
        budget = _budget.get()
        budget.allocate(budget.size_of(value))
    return value


def _concatenate(terms: tuple[Any, ...]) -> str:
    return "".join(map(str, _count_size(terms)))


def _add_up(terms: tuple[Any, ...]) -> Any:
    return functools.reduce(add, _count_size(terms))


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
