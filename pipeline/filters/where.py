"""--where: keeps records by an expression over their fields, which Jinja's sandbox evaluates.

A record must get the same answer from every format. So a field that is absent, null or NaN is the same missing value,
as is blank text. Since every CSV cell is text, text that spells a number or a boolean counts as that value.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pipeline.cells import as_scalar
from pipeline.errors import SettingsError, printable, quote
from pipeline.filters.base import Candidate, Drop, Filter, FilterFailed
from pipeline.json_terms import as_json_scalar
from pipeline.settings.filters import FilterSpec

_RECORD = "this"  # for fields whose names are not words, as in this["word count"]
_EXAMPLE = """For example: --where 'language == "en" and meta.score >= 3'."""
_SPELLED_BOOLEANS = {"true": True, "false": False}

_Path = tuple[str, ...]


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
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = __rpow__ = __neg__ = __call__ = _missing


def _comparing(compare: Callable[[Any, Any], Any]) -> Callable[[str, object], Any]:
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
    """As `_comparing`, and two fields that both spell numbers are ordered as numbers."""
    with_any_value = _comparing(compare)

    def ordered(text: str, other: object) -> Any:
        if isinstance(other, _Text):
            values = (as_scalar(text), as_scalar(other))
            if not any(isinstance(value, str) for value in values):
                return None not in values and compare(*values)
        return with_any_value(text, other)

    return ordered


def _is_missing(value: object) -> bool:
    return value is None or isinstance(value, _Missing) or (isinstance(value, str) and not value.strip())


class _Text(str):
    """A field's text, which compares with a number as the number that it spells."""

    __hash__ = str.__hash__
    __eq__ = _comparing(operator.eq)
    __ne__ = _comparing(operator.ne)
    __lt__ = _ordering(operator.lt)
    __le__ = _ordering(operator.le)
    __gt__ = _ordering(operator.gt)
    __ge__ = _ordering(operator.ge)

    def __bool__(self) -> bool:
        return bool(as_scalar(self))


def _as_value(value: Any) -> Any:
    """A field's value as an expression sees it."""
    value = as_json_scalar(value)
    if isinstance(value, str):
        return _Text(value)
    return _Missing() if value is None or value != value else value


class _Environment(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, in which `meta.items` is a field and never a dictionary's method."""

    def __init__(self) -> None:
        super().__init__(undefined=_Missing)
        self.globals.clear()
        del self.filters["random"]
        self.tests["none"] = _is_missing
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
    def defaulted(*arguments: object, **options: object) -> Any:
        value = default(*arguments, **options)
        return _Missing() if value is None else value

    return defaulted


def _keeping_missing(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *more, **options: _Missing() if _is_missing(value) else convert(value, *more, **options)


class Where(Filter):
    """Keeps the records for which the expression is true."""

    needs_text = False

    def __init__(self, spec: FilterSpec, data: bytes) -> None:
        environment = _Environment()
        try:
            self._evaluate = environment.compile_expression(spec.argument, undefined_to_none=False)
            tree = environment.parse("{{ " + spec.argument + " }}")
        except (jinja2.TemplateSyntaxError, RecursionError) as error:
            reason = str(error).replace("chunk after expression", "something follows its end")
            raise SettingsError(
                f"--where {quote(spec.argument, 200)} is not an expression: {printable(reason)}",
                f"Write ==, and, or, not, and text|length. {_EXAMPLE}",
            ) from error
        self._paths = list(dict.fromkeys(_field_paths(tree)))
        self._defaulted = {_path_of(node.node) for node in tree.find_all(nodes.Filter) if node.name in ("default", "d")}

    @property
    def fields(self) -> list[str]:
        """The fields that the expression reads, nested ones with dots."""
        return [".".join(path) for path in self._paths]

    @property
    def required_fields(self) -> list[str]:
        """Those to which it gives no default."""
        return [".".join(path) for path in self._paths if path not in self._defaulted]

    def judge(self, candidates: Sequence[Candidate]) -> list[Drop | None]:
        answers: list[Drop | None] = []
        for position, candidate in enumerate(candidates):
            record = self._nested(candidate.record)
            variables = {path[0]: _as_value(record.get(path[0])) for path in self._paths}
            try:
                is_kept = bool(self._evaluate(variables | {_RECORD: record}))
            except Exception as error:
                raise FilterFailed(
                    position,
                    f"--where cannot be evaluated with {self._values(record)}: {printable(str(error))}",
                    "Fix the record or the expression. To read text as a number, write FIELD|float.",
                ) from error
            answers.append(None if is_kept else Drop())
        return answers

    def _nested(self, record: Mapping[str, Any]) -> Mapping[str, Any]:
        """The record, in which a column such as "meta.score" is a nested field."""
        for path in self._paths:
            if len(path) > 1 and (name := ".".join(path)) in record:
                record = _with_field(record, path, record[name])
        return record

    def _values(self, record: Mapping[str, Any]) -> str:
        """What the expression's fields hold in a record."""
        shown = []
        for path in self._paths:
            value: Any = record
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            text = quote(value) if isinstance(value, str) else "none" if value is None else printable(str(value)[:60])
            shown.append(f"{'.'.join(path)} = {text}")
        return ", ".join(shown)


def _with_field(record: object, path: _Path, value: object) -> dict[str, Any]:
    fields = record if isinstance(record, dict) else {}
    return fields | {path[0]: _with_field(fields.get(path[0]), path[1:], value) if path[1:] else value}


def _field_paths(node: nodes.Node) -> Iterator[_Path]:
    """The fields that a part of an expression names."""
    if path := _path_of(node):
        yield path
        return
    for child in node.iter_child_nodes():
        is_method = isinstance(node, nodes.Call) and child is node.node
        yield from _field_paths(child.node if is_method and isinstance(child, nodes.Getattr) else child)


def _path_of(node: nodes.Node | None) -> _Path:
    """The field that a node is, such as ("meta", "score"); or nothing."""
    if isinstance(node, nodes.Name):
        return (node.name,)
    if isinstance(node, nodes.Getattr):
        key = node.attr
    elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
        key = node.arg.value
    else:
        return ()
    parent = _path_of(node.node)
    if parent == (_RECORD,):
        return (key,)
    return (*parent, key) if parent else ()
