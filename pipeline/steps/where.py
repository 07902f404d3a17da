"""--where: keeps records by an expression over their fields, which Jinja's sandbox evaluates.

A record must get the same answer from every format. So a field that is absent, null or NaN is the same missing value,
as is blank text. Since every CSV cell is text, text that spells a number or a boolean counts as that value.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.environment import TemplateExpression
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from pipeline.common.errors import SettingsError, UnplacedError, printable, quote
from pipeline.common.sizes import Sizes
from pipeline.common.values import as_json_scalar, as_list, as_scalar
from pipeline.config import Config
from pipeline.config.steps import StepSpec
from pipeline.steps.base import PreparedStep, Step
from pipeline.steps.batch import TextBatch

RECORD = "this"  # for fields whose names are not words, as in this["word count"]
_EXAMPLE = """For example: --where 'language == "en" and meta.score >= 3'."""
_SPELLED_BOOLEANS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}

_FIELDS_SHOWN = 10
_LONGEST_CHAIN = 16  # of terms, past which they are grouped

FieldPath = tuple[str, ...]


class _Missing(jinja2.ChainableUndefined):
    """A missing value. It equals `none`, is neither less nor more than anything, and what is made of it is missing."""

    __slots__ = ()

    def _false(self, other: object) -> Any:
        return False

    def _missing(self, *arguments: object, **options: object) -> Any:
        return self

    def __eq__(self, other: object) -> bool:
        return other is None or isinstance(other, _Missing)

    __hash__ = jinja2.Undefined.__hash__
    __lt__ = __le__ = __gt__ = __ge__ = _false
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _missing
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = __rpow__ = __call__ = _missing
    __neg__ = __abs__ = __round__ = _missing


def comparing(compare: Callable[[Any, Any], Any]) -> Callable[[str, object], Any]:
    """A comparison in which a text beside a number or a boolean counts as the value that it spells."""

    def compared(text: str, other: object) -> Any:
        if isinstance(other, str):
            return compare(str(text), str(other))
        if _is_missing(text):
            return compare(_Missing(), other)
        if not isinstance(other, int | float):
            return compare(str(text), other)
        try:
            number = int(text) if text.isdecimal() else float(text)
        except ValueError:
            return compare(_SPELLED_BOOLEANS.get(text.lower(), str(text)), other)
        return compare(number, other)

    return compared


def _ordering(compare: Callable[[Any, Any], Any]) -> Callable[[str, object], Any]:
    """As `comparing`, and two fields that both spell numbers are ordered as numbers."""
    with_any_value = comparing(compare)

    def ordered(text: str, other: object) -> Any:
        if isinstance(other, _Text):
            values = (as_scalar(text), as_scalar(other))
            if not any(isinstance(value, str) for value in values):
                return None not in values and compare(*values)
        return with_any_value(text, other)

    return ordered


def _is_missing(value: object) -> bool:
    return value is None or isinstance(value, _Missing) or (isinstance(value, str) and not value.strip())


def _spelled(value: object) -> object:
    """The number, boolean or missing value that a field's text spells. Any other value stays as it is."""
    if not isinstance(value, _Text):
        return value
    scalar = as_scalar(value)
    return _Missing() if scalar is None else str(value) if isinstance(scalar, str) else scalar


def _calculating(operate: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def calculated(*operands: object) -> Any:
        operands = operands[::-1] if is_reflected else operands
        values = list(map(_spelled, operands))
        if any(isinstance(value, str) for value in values) and all(isinstance(value, str) for value in operands):
            values = list(map(str, operands))  # beside other text, digits are text too
        return operate(*values)

    return calculated


class _Text(str):
    """A field's text, which compares and calculates as the number that it spells."""

    __hash__ = str.__hash__
    __eq__ = comparing(operator.eq)
    __ne__ = comparing(operator.ne)
    __lt__ = _ordering(operator.lt)
    __le__ = _ordering(operator.le)
    __gt__ = _ordering(operator.gt)
    __ge__ = _ordering(operator.ge)
    __add__, __radd__ = _calculating(operator.add), _calculating(operator.add, True)
    __sub__, __rsub__ = _calculating(operator.sub), _calculating(operator.sub, True)
    __mul__, __rmul__ = _calculating(operator.mul), _calculating(operator.mul, True)
    __mod__, __rmod__ = _calculating(operator.mod), _calculating(operator.mod, True)
    __pow__, __rpow__ = _calculating(operator.pow), _calculating(operator.pow, True)
    __truediv__, __rtruediv__ = _calculating(operator.truediv), _calculating(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _calculating(operator.floordiv), _calculating(operator.floordiv, True)
    __neg__, __abs__, __round__ = _calculating(operator.neg), _calculating(abs), _calculating(round)

    def __bool__(self) -> bool:
        return _SPELLED_BOOLEANS.get(self.strip().lower(), bool(as_scalar(self)))

    def __contains__(self, item: Any) -> bool:
        items = as_list(self)
        if isinstance(items, list) and not any(isinstance(value, dict | list) for value in items):
            return item in map(_as_value, items)
        return super().__contains__(item)


def _as_value(value: Any) -> Any:
    """A field's value as an expression sees it."""
    value = as_json_scalar(value)
    if isinstance(value, str):
        return _Text(value)
    return _Missing() if value is None or value != value else value


class _Environment(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, in which `meta.items` is a field and never a dictionary's method."""

    def __init__(self) -> None:
        super().__init__(undefined=_Missing, optimized=False)  # the optimizer's time grows with the square of the terms
        self.globals.clear()
        del self.filters["random"]
        self.tests["none"] = self.tests["undefined"] = _is_missing
        self.tests["defined"] = lambda value: not _is_missing(value)
        for name in ("number", "integer", "float", "boolean", "true", "false"):
            self.tests[name] = _on_spelled_value(self.tests[name])
        self.filters["default"] = self.filters["d"] = _none_as_missing(self.filters["default"])
        for name in ("int", "float"):
            self.filters[name] = _keeping_missing(self.filters[name])

    def getattr(self, obj: Any, attribute: str) -> Any:
        return _as_value(obj.get(attribute)) if isinstance(obj, dict) else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return _as_value(obj.get(argument) if isinstance(obj, dict) else super().getitem(obj, argument))

    def unsafe_undefined(self, obj: Any, attribute: str) -> jinja2.Undefined:
        raise jinja2.exceptions.SecurityError(f"an expression may not use {attribute}")


def _none_as_missing(default: Callable[..., Any]) -> Callable[..., Any]:
    def defaulted(given: object, *arguments: object, **options: object) -> Any:
        value = default(_Missing() if _is_missing(given) else given, *arguments, **options)
        return _Missing() if value is None else value

    return defaulted


def _on_spelled_value(test: Any) -> Callable[[object], bool]:
    return lambda value: test(_spelled(value))


def _keeping_missing(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *more, **options: _Missing() if _is_missing(value) else convert(value, *more, **options)


class Where(Step):
    """Keeps the records for which the expression is true."""

    needs_text = False

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        environment = _Environment()
        refusal = f"--where {quote(spec.argument, 200)}"
        try:
            statements = environment.parse("{% set result = " + spec.argument + " %}").body
            assignment = statements[0]
            if len(statements) > 1 or not isinstance(assignment, nodes.Assign) or type(assignment.node) is nodes.Tuple:
                raise jinja2.TemplateSyntaxError("something follows its end", 1)
            assignment.node = _Balancer().visit(assignment.node)
            tree = nodes.Template([assignment], lineno=1).set_environment(environment)
            self._evaluate = TemplateExpression(environment.from_string(tree), undefined_to_none=False)  # type: ignore[arg-type]
            self._paths = list(dict.fromkeys(field_paths_in(assignment.node)))
        except jinja2.TemplateSyntaxError as error:
            reason = str(error).replace("end of statement block", "its end")
            raise SettingsError(
                f"{refusal} is not an expression: {printable(reason)}",
                f"Write ==, and, or, not, and text|length. {_EXAMPLE}",
            ) from error
        except (RecursionError, SyntaxError, MemoryError) as error:
            raise SettingsError(
                f"{refusal} is nested too deeply", "Write it as a function, and pass --filter MODULE:FUNCTION."
            ) from error
        self._dotted_paths = {".".join(path): path for path in self._paths if len(path) > 1}
        self._defaulted = {path_of(node.node) for node in tree.find_all(nodes.Filter) if node.name in ("default", "d")}

    @property
    def fields(self) -> list[str]:
        """The fields that the expression reads, nested ones with dots."""
        return [".".join(path) for path in self._paths]

    @property
    def required_fields(self) -> list[str]:
        """Those to which it gives no default."""
        return [".".join(path) for path in self._paths if path not in self._defaulted]

    @classmethod
    def prepare(cls, kind: str, argument: Any, config: Config, sizes: Sizes) -> PreparedStep:
        spec = StepSpec(kind, argument, kind)
        step = cls(spec, b"")
        return PreparedStep(replace(spec, fields=tuple(step.fields), required_fields=tuple(step.required_fields)))

    def __call__(self, batch: TextBatch) -> None:
        answers = batch.map(self._is_kept, batch.fields)
        batch.drop({position: "" for position, is_kept in enumerate(answers) if not is_kept})

    def _is_kept(self, fields: Mapping[str, Any]) -> bool:
        record = nested(fields, self._dotted_paths)
        variables = {path[0]: _as_value(record.get(path[0])) for path in self._paths}
        try:
            return bool(self._evaluate(variables | {RECORD: record}))
        except Exception as error:
            raise UnplacedError(
                f"--where cannot be evaluated with {self._values(record)}: {printable(str(error))}",
                "Fix the record or the expression.",
            ) from error

    def _values(self, record: Mapping[str, Any]) -> str:
        """What the expression's fields hold in a record."""
        shown = []
        for path in self._paths[:_FIELDS_SHOWN]:
            value: Any = record
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            text = quote(value) if isinstance(value, str) else "none" if value is None else printable(str(value)[:60])
            shown.append(f"{'.'.join(path)} = {text}")
        return ", ".join(shown)


class _Balancer(NodeTransformer):
    """Groups long chains of `and`, `or` and `+`. Jinja nests each term deeper, and Python compiles only so many."""

    def _visit_chain(self, node: nodes.BinExpr) -> nodes.Expr:
        kind = type(node)
        terms: list[nodes.Expr] = []
        rest: nodes.Expr = node
        while isinstance(rest, kind):
            terms.append(rest.right)
            rest = rest.left
        terms = [self.visit(term) for term in [rest, *reversed(terms)]]
        join = functools.partial(functools.reduce, lambda left, right: kind(left, right, lineno=1))
        while len(terms) > 1:
            terms = [join(terms[start : start + _LONGEST_CHAIN]) for start in range(0, len(terms), _LONGEST_CHAIN)]
        return terms[0]

    visit_And = visit_Or = visit_Add = _visit_chain


def nested(record: Mapping[str, Any], paths: Mapping[str, FieldPath]) -> Mapping[str, Any]:
    """The record, in which each of these columns, such as "meta.score", is a nested field."""
    columns = {path: record[name] for name, path in paths.items() if name in record}
    return _with_fields(record, columns) if columns else record


def _with_fields(record: object, values: Mapping[FieldPath, object]) -> dict[str, Any]:
    """A copy of a record, with these values at their paths."""
    fields = dict(record) if isinstance(record, dict) else {}
    inner: defaultdict[str, dict[FieldPath, object]] = defaultdict(dict)
    for path, value in values.items():
        if len(path) == 1:
            fields[path[0]] = value
        else:
            inner[path[0]][path[1:]] = value
    return fields | {name: _with_fields(fields.get(name), own) for name, own in inner.items()}


def field_paths_in(node: nodes.Node) -> Iterator[FieldPath]:
    """The fields that a part of an expression names."""
    if path := path_of(node):
        yield path
        return
    for child in node.iter_child_nodes():
        is_method = isinstance(node, nodes.Call) and child is node.node
        yield from field_paths_in(child.node if is_method and isinstance(child, nodes.Getattr) else child)


def path_of(node: nodes.Node | None) -> FieldPath:
    """The field that a node is, such as ("meta", "score"); or nothing."""
    if isinstance(node, nodes.Name):
        return (node.name,)
    if isinstance(node, nodes.Getattr):
        key = node.attr
    elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
        key = node.arg.value
    else:
        return ()
    parent = path_of(node.node)
    if parent == (RECORD,):
        return (key,)
    return (*parent, key) if parent else ()
