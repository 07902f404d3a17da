"""--field: sets a field from a record's others, with a Jinja template that runs in the chat templates' sandbox.

A field that is absent, null or NaN is a missing value, and so is a blank cell, which is how a CSV file spells those. A
template may test for one, or give it a default; to write it is an error. `common/templated.py` says how later steps
tell the template's fixed text from the record's values.
"""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import jinja2
import jinja2.defaults
import jinja2.meta
from jinja2 import nodes

from pipeline.common.errors import BadRecord, SettingsError, quote
from pipeline.common.sizes import Sizes
from pipeline.common.templated import TemplatedText, as_fixed
from pipeline.common.values import Cell, as_json_scalar, as_list, as_scalar, describe, text_of
from pipeline.config import Config
from pipeline.config.steps import StepSpec, split_field_entry
from pipeline.config.values import unescaped
from pipeline.objectives.chat.sandbox import LimitedSandbox, SandboxedTemplate, TemplateKind
from pipeline.steps.base import PreparedStep, Step
from pipeline.steps.batch import TextBatch
from pipeline.steps.where import RECORD, FieldPath, comparing, field_paths_in, nested, path_of

_TOKEN_LIKE = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_WRITING_FIRST_ARGUMENT = ("join", "default", "d", "format")  # other filters and methods look for theirs
_MOST_CHOICE_WORDS = 4  # fewer than make a shingle of --near_dedupe
_LONGEST_NUMBER = 32
_PYTHON_PLACEHOLDER = re.compile(r"(?<![\w}])\{[^\W\d][\w. ]*\}")  # and not an argument in LaTeX
_HOW_TO_WRITE = 'Write a field as {{ name }}, or as {{ this["a name"] }} if its name has spaces.'


class _MissingValue(Exception):
    """A template uses a missing value. The argument is its key, or empty."""


class _Missing(jinja2.ChainableUndefined):
    """A missing value. It is false, and equals only `none` and an empty text. Any other use makes a bad record."""

    __slots__ = ()

    def _refuse(self, *arguments: object) -> NoReturn:
        name = self._undefined_name
        raise _MissingValue(name if isinstance(name, str) else "")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Missing) or other in (None, "")

    __hash__ = jinja2.Undefined.__hash__
    __str__ = __iter__ = __len__ = __int__ = __float__ = __call__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


class _Spelled(str):
    """Text that spells a number or a boolean, as a table's cell does. It compares as that, and can index a list."""

    __hash__ = str.__hash__
    __eq__ = comparing(operator.eq)
    __ne__ = comparing(operator.ne)
    __lt__ = comparing(operator.lt)
    __le__ = comparing(operator.le)
    __gt__ = comparing(operator.gt)
    __ge__ = comparing(operator.ge)

    def __bool__(self) -> bool:
        return as_scalar(self) is not False

    def __index__(self) -> int:
        return int(str(self))

    def __add__(self, other: str) -> str:
        return self._refuse(other) if isinstance(other, _Spelled | int | float) else str(self) + other

    def _refuse(self, other: object) -> NoReturn:
        fix = "To calculate, write x|int or x|float. To join texts, write x ~ y"
        raise BadRecord("a template of --field calculates with a text that spells a number", fix, describe(str(self)))

    __mul__ = __rmul__ = __sub__ = __rsub__ = __truediv__ = _refuse


class _Sandbox(LimitedSandbox):
    """The sandbox, in which white space stays as it is typed, and only text and numbers can be written."""

    def __init__(self) -> None:
        super().__init__()
        self.trim_blocks = self.lstrip_blocks = False
        self.keep_trailing_newline = True
        self.undefined = _Missing
        self.finalize = _written
        del self.filters["random"]
        self.filters["tojson"] = _with_nulls(self.filters["tojson"])
        self.filters["default"] = self.filters["d"] = _default
        self.filters["concatenate"] = _of_texts(self.filters["concatenate"])
        self.tests["none"] = lambda value: value is None or isinstance(value, _Missing)

    def getattr(self, subject: Any, attribute: str) -> Any:
        """A nested field may have the name of a method, such as "values"."""
        is_field = type(subject) is dict and attribute in subject
        return subject[attribute] if is_field else super().getattr(subject, attribute)

    def parse(self, source: str, name: str | None = None, filename: str | None = None) -> nodes.Template:
        tree = super().parse(source, name, filename)
        _mark_fixed_text(tree)
        return tree


class Field(Step):
    """Sets one field. The spec's argument is NAME=TEMPLATE, and its version is --max_record_bytes."""

    needs_text = False
    title = "--field"

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        self._field, self._source = split_field_entry(spec.argument)
        self.fields_set = (self._field,)
        self._title = f"--field {quote(self._field)}"
        sandbox = _Sandbox()
        kind = TemplateKind(f"the template of {self._title}", "record", "--field", _HOW_TO_WRITE)
        _refuse_python_format(self._source, kind)
        self._template = SandboxedTemplate(self._source, int(spec.version), kind, sandbox)
        tree = sandbox.parse(self._source)
        self._variables = jinja2.meta.find_undeclared_variables(tree)
        self._paths = [path for path in dict.fromkeys(field_paths_in(tree)) if self._is_field(path, tree)]
        self._dotted_paths = {".".join(path): path for path in self._paths if len(path) > 1}
        self._lists = {path[0] for path in _used_as_lists(tree) if len(path) == 1}
        self._optional = _optional_paths(tree)

    def _is_field(self, path: FieldPath, tree: nodes.Template) -> bool:
        """Whether a path starts at the record, and not at a variable of the template's own."""
        uses = [name for name in tree.find_all(nodes.Name) if name.name == path[0]]
        called = {id(call.node) for call in tree.find_all(nodes.Call)}
        is_like_global = path[0] in jinja2.defaults.DEFAULT_NAMESPACE  # as a column "range" or "namespace" is
        is_read = is_like_global and all(name.ctx == "load" and id(name) not in called for name in uses)
        return path[0] in self._variables or not uses or is_read

    @classmethod
    def prepare(cls, kind: str, argument: Any, config: Config, sizes: Sizes) -> PreparedStep:
        spec = StepSpec(kind, argument, kind, str(config.max_record_bytes))
        step = cls(spec, b"")
        named = [path for path in step._paths if path != (RECORD,)]
        fields = tuple(map(".".join, named)) if named == step._paths else None
        required = tuple(".".join(path) for path in named if path not in step._optional)
        return PreparedStep(replace(spec, fields=fields, required_fields=required, fields_set=step.fields_set))

    def __call__(self, batch: TextBatch) -> None:
        texts = batch.map(lambda fields: self._render(fields, batch.without_surrogates), batch.fields)
        for fields, text in zip(batch.fields, texts, strict=True):
            batch.count_change(fields.get(self._field), text)
        batch.set_field(self._field, texts)

    def _render(self, fields: Mapping[str, Any], clean: Callable[[str], str]) -> str:
        record = nested(fields, self._dotted_paths)
        names = record.keys() if (RECORD,) in self._paths else {path[0] for path in self._paths}
        values = {name: as_list(record.get(name)) if name in self._lists else record.get(name) for name in names}
        variables = _as_value(values, "", clean)
        try:
            return TemplatedText.of(self._template.render({**variables, RECORD: variables}))
        except BadRecord as error:
            raise self._explained(error) from error

    def _explained(self, error: BadRecord) -> BadRecord:
        """The error for a missing value names its field, but only by a name that the template has."""
        if not isinstance(error.__cause__, _MissingValue):
            return error
        (key,) = error.__cause__.args
        path = next((path for path in self._paths if key in path), None)
        if path is None:
            return BadRecord(f"{self._title} needs a value that is missing or empty", _if_optional("VALUE"))
        spelled = ".".join(path) if all(map(str.isidentifier, path)) else RECORD + "".join(map(_as_key, path))
        what = f"{self._title} needs the field {quote('.'.join(path))}, which is missing or empty"
        return BadRecord(what, _if_optional(spelled))


def _refuse_python_format(source: str, kind: TemplateKind) -> None:
    """Refuses a template for `str.format`, which would give every record the same text."""
    text = unescaped(source)
    placeholder = None if "{{" in text or "{%" in text else _PYTHON_PLACEHOLDER.search(text)
    if placeholder:
        raise SettingsError(
            f"{kind.title} reads no field, and would write {quote(placeholder[0])} as it is",
            f"{_HOW_TO_WRITE} To keep the braces as text, put them between {{% raw %}} and {{% endraw %}}.",
        )


def _as_key(name: str) -> str:
    return f"[{quote(name)}]"


def _if_optional(name: str) -> str:
    return f'If it is optional, write {{{{ {name}|default("") }}}} or {{% if {name} %}}. Otherwise fix the record'


def _as_value(value: Any, key: str, clean: Callable[[str], str]) -> Any:
    """The value of a field, or of an item in it, as a template sees it."""
    if isinstance(value, TemplatedText):
        return value.marked
    if isinstance(value, dict):
        return {clean(str(name)): _as_value(item, name, clean) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_value(item, key, clean) for item in value]
    value = text_of(value, "a field of --field") if isinstance(value, bytes) else as_json_scalar(value)
    if value is None or value != value or (isinstance(value, Cell) and not value):
        return _Missing(obj=value if value == "" else None, name=key)
    if not isinstance(value, str):
        return value
    is_spelled = len(value) <= _LONGEST_NUMBER and isinstance(as_scalar(value), int | float)
    return _Spelled(value) if is_spelled else clean(str(value))


def _written(value: object) -> object:
    """What `{{ }}` writes. Python's spelling of null, a list or an object is never what was meant."""
    if value is None:
        raise _MissingValue("")
    if not isinstance(value, str | int | float | jinja2.Undefined):
        fix = 'Write one item, as in {{ x[0] }} or {{ x["name"] }}, or all, as in {{ x|join(", ") }} or {{ x|tojson }}'
        raise BadRecord("a template of --field writes a value that is not text", fix, describe(value))
    return value


def _default(value: object, default_value: object = "", boolean: bool = False) -> object:
    """The filter `default`. It takes an empty text for a missing one, so that JSON gives what a table gives."""
    return default_value if value == "" or (boolean and not value) else value


def _of_texts(concatenate: Callable[[tuple[object, ...]], str]) -> Callable[[tuple[object, ...]], str]:
    """The operator `~`, which takes only what `{{ }}` can write."""
    return lambda terms: concatenate(tuple(map(_written, terms)))


def _with_nulls(to_json: Callable[..., str]) -> Callable[..., str]:
    """The filter `tojson`, which keeps the nulls and blank cells inside an object."""

    def original(value: object) -> object:
        return value._undefined_obj if isinstance(value, _Missing) and value._undefined_obj == "" else None

    def with_nulls(value: object, **options: object) -> str:
        return to_json(str(value) if isinstance(value, _Missing) else value, default=original, **options)

    return with_nulls


def _mark_fixed_text(tree: nodes.Template) -> None:
    """Marks the template's own text, and reads the escapes in it.

    White space is not marked. Nor is a short branch of an `if`, such as "yes", which stands for a value. In those, and
    in the strings of expressions, only what may be a special token is.
    """
    branches = (branch for node in tree.find_all(nodes.If) for branch in (node.body, node.else_))
    outputs = (branch[0].nodes for branch in branches if len(branch) == 1 and isinstance(branch[0], nodes.Output))
    choices = {id(written[0]) for written in outputs if len(written) == 1}
    for data in tree.find_all(nodes.TemplateData):
        text = unescaped(data.data)
        is_choice = id(data) in choices and len(text.split()) <= _MOST_CHOICE_WORDS
        data.data = _with_tokens_marked(text) if is_choice or text.isspace() else as_fixed(text)
    sought = set(map(id, _sought_in(tree)))
    for constant in tree.find_all(nodes.Const):
        if isinstance(constant.value, str) and id(constant) not in sought:
            constant.value = _with_tokens_marked(constant.value)


def _with_tokens_marked(text: str) -> str:
    return _TOKEN_LIKE.sub(lambda found: as_fixed(found[0]), text)


def _sought_in(tree: nodes.Template) -> list[nodes.Node]:
    """The constants that are compared or looked for, and so must stay as they are."""
    sought: list[nodes.Node] = [node.arg for node in tree.find_all(nodes.Getitem)]
    sought += [node.key for node in tree.find_all(nodes.Pair)]
    for comparison in tree.find_all((nodes.Compare, nodes.Test)):
        sought += comparison.find_all(nodes.Const)
    for node in tree.find_all(nodes.Filter):
        sought += [] if node.name in _WRITING_FIRST_ARGUMENT else node.args[:1]
    for call in tree.find_all(nodes.Call):
        sought += call.args[:1] if isinstance(call.node, nodes.Getattr) else []
    return sought


def _used_as_lists(tree: nodes.Template) -> list[FieldPath]:
    """The fields that the template loops over, joins or takes an item of. A table's cell may spell such a list."""
    lists: list[nodes.Node | None] = [loop.iter for loop in tree.find_all(nodes.For)]
    lists += [node.node for node in tree.find_all(nodes.Filter) if node.name in ("join", "first", "last", "map")]
    lists += [node.node for node in tree.find_all(nodes.Getitem) if not isinstance(node.arg, nodes.Slice)]
    return list(map(path_of, lists))


def _optional_paths(tree: nodes.Template) -> set[FieldPath]:
    """The fields for which the template says that a record may lack them."""
    uses = tree.find_all((nodes.Filter, nodes.Test))
    return {path_of(use.node) for use in uses if use.name in ("default", "d", "defined", "undefined")}
