"""Guesses, from the names and values of some records' fields, the settings with which each objective might read them.

A guess need not be right, since `advice.py` tries it before a user hears of it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pipeline.common.errors import quote
from pipeline.common.values import as_list
from pipeline.config import Input
from pipeline.readers.fields import field_paths, is_word_list, normalized, value_of

Proposal = dict[str, Any]  # settings by name

# The usual names of fields in public datasets, by preference. Each is a pattern for the last part of a dotted name.
_PLAIN = ("text", "content", "(raw|whole)_.*", "body", "code", "document", "article", "sentence", "review")
_OTHER_PLAIN = ("(.*_)?code_string", ".*_text")
_QUESTIONS = ("prompt", "instruction", "question(_stem)?", "query", "problem", "inputs?", "ctx", "text")
_PASSAGES = ("passage", "article", "story", "support", "context")
_REPLIES = ("completion", "response", "output", ".*solution", "(correct_)?answers?", "targets?", "code", "reply")
_SOURCES = ("article", "document", "dialogue", "source", "src", "report", "text")
_SUMMARIES = ("summary", "highlights", "abstract", "targets?", "tgt")
_LABELS = (
    "labels?",
    ".*label",
    "class.*",
    "category",
    "sentiment",
    "topic",
    "intent",
    "stars?",
    "rating",
    "target",
    ".*score",
    "is_.*",
)
_CHOICES = ("choices", "options", "endings")
_RIGHT_CHOICES = ("answer(_?key|_idx)?", "label")
_PAIRS = [("premise", "hypothesis"), (".*(1|_a)", ".*(2|_b)"), ("question", "sentence|passage")]

_WRAPPED_RECORDS = 100
_LONGEST_LABEL = 40
_NOT_CONTENT = ("(.*_)?(id|idx|index|url)", "role", "lang(uage)?", "", "unnamed: 0")
_LIKE_DATA = re.compile(r"[-+]?[\d.]+|.*[.!?。]|(\S+\s+){5}.*", re.DOTALL)  # a number, or a sentence


class _Fields:
    """The fields of some records, sorted by what they hold."""

    def __init__(self, records: Sequence[dict[str, Any]], settings: Input) -> None:
        self._settings = settings
        self.values: dict[str, list[Any]] = {}  # those that are not missing
        for path in dict.fromkeys(path for record in records for path in field_paths(record)):
            values = [value for record in records if (value := value_of(record, path)) not in (None, "", [])]
            lists = list(map(as_list, values))
            are_lists = all(isinstance(value, list) for value in lists)  # one answer "[1, 2]" among others is text
            self.values[path] = list(filter(None, lists)) if are_lists else values
        self.texts = self.holding(lambda value: isinstance(value, str | bytes))
        contents = [path for path in self.texts if not _named(_NOT_CONTENT, [path])]
        self.longest_first = sorted(contents, key=lambda path: -sum(map(len, self.values[path])))
        self.lists = self.holding(lambda value: isinstance(value, list))
        self.text_lists = [path for path in self.lists if isinstance(self.values[path][0][0], str)]
        self.object_lists = [path for path in self.lists if isinstance(self.values[path][0][0], dict)]
        self.words = [path for path in self.text_lists if any(map(is_word_list, self.values[path]))]
        self.conversations = [path for path in self.object_lists if self.values[path][0][0].keys() & {"role", "from"}]

    def holding(self, is_kind: Callable[[Any], bool]) -> list[str]:
        return [path for path, values in self.values.items() if values and all(map(is_kind, values))]

    def text(self, setting: str, names: Sequence[str], other_than: str | None = None) -> str | None:
        """The field of text that a setting names already, or else the one with the best of these names."""
        given: str | None = getattr(self._settings, setting)
        return given if given in self.texts else _named(names, [path for path in self.texts if path != other_than])

    def reply(self, setting: str, names: Sequence[str], other_than: str | None) -> str | None:
        """As `text`, or else the value of an answer, or the first of a list of answers."""
        listed = [path for path in self.text_lists if _named(names, [path.removesuffix(".text")])]
        inner = [path for path in self.texts if path != other_than and _named(names, [path.removesuffix(".value")])]
        return self.text(setting, names, other_than) or next(iter([*inner, *(f"{path}.0" for path in listed)]), None)

    def two_texts(self, first: str | None, second: str | None) -> tuple[str | None, str | None]:
        """Two fields, of which any that is unknown is the longest other text. Both unknown keep the record's order."""
        longest = [path for path in self.longest_first if path not in (first, second)][: [first, second].count(None)]
        others = iter(sorted(longest, key=self.texts.index))
        return first or next(others, None), second or next(others, None)


def has_header(columns: Sequence[str], records: Sequence[dict[str, Any]]) -> bool:
    """Whether a table's first line names its columns, and is not a row like the others."""
    if list(columns) == list(map(str, range(len(columns)))):  # as pandas names them
        return True
    recurs = any(column and record.get(column) == column for record in records for column in columns)
    names = [column for column in columns if not _LIKE_DATA.fullmatch(column)]
    return not recurs and (len(names) == len(columns) or bool(_named(["id", "title", "label", *_PLAIN], names)))


def proposals(objective: str, records: Sequence[dict[str, Any]], settings: Input, is_asked: bool) -> Iterator[Proposal]:
    """The settings with which an objective might read these records, the likeliest first.

    An objective that the user `is_asked` for may take any fields. Another is proposed only if their names suggest it.
    """
    fields = _Fields(records, settings)
    if not is_asked and objective != "lm":
        yield {}  # the objective's own layouts
    if len(records) == 1 and not settings.records_field:
        for path in fields.object_lists:
            wrapped = [item for item in fields.values[path][0][:_WRAPPED_RECORDS] if isinstance(item, dict)]
            own = [{}, *proposals(objective, wrapped, settings, is_asked)]
            yield from ({"records_field": path} | proposal for proposal in own if path not in fields.conversations)
    for proposal in _GUESSES.get(objective, lambda *_: ())(fields, is_asked):
        if None not in (*proposal.values(), *proposal.get("text_field", ())):  # a field that was not found
            yield proposal


def _plain_text(fields: _Fields, is_asked: bool) -> Iterator[Proposal]:
    for path in fields.conversations:
        role, content = ("role", "content") if "role" in fields.values[path][0][0] else ("from", "value")
        turn = f"{{{{ turn.{role} }}}}: {{{{ turn.{content} }}}}"
        yield {"field": [rf"text={{% for turn in {_variable(path)} %}}{turn}\n{{% endfor %}}"]}
    question = _named(_QUESTIONS, fields.texts)
    reply = _named(_REPLIES, fields.texts)
    if question and reply and not _named(_PLAIN[:4], fields.texts):
        beside = [path for path in ("input", "context") if path in fields.values and path != question]
        yield {"text_field": [question, *beside, reply]}
    named = _named(_PLAIN + _OTHER_PLAIN, fields.texts)
    if not named:
        yield from ({"text_field": [path], "join_lists_with": " "} for path in fields.words[:1])
    unnamed = [] if fields.object_lists else [*fields.longest_first[:1], *fields.text_lists[:1]]
    for path in filter(None, [named, *unnamed]):
        yield {"text_field": [path]}


def _fine_tuning(fields: _Fields, is_asked: bool) -> Iterator[Proposal]:
    yield from ({"messages_field": path} for path in fields.conversations[:1])
    yield from _multiple_choice(fields, "prompt", "completion")
    question = fields.text("prompt_field", _QUESTIONS)
    reply = fields.reply("completion_field", _REPLIES, question)
    if is_asked:
        question, reply = fields.two_texts(question, reply)
    passage = _named(_PASSAGES[:-1], [path for path in fields.texts if path not in (question, reply)])
    if question and passage:  # the last of those names is read without being named
        yield {"field": [rf"prompt={_written(passage)}\n\n{_written(question)}\n"], "completion_field": reply}
    yield {"prompt_field": question, "completion_field": reply}


def _multiple_choice(fields: _Fields, prompt: str, completion: str) -> Iterator[Proposal]:
    """A prompt that lists the choices, and a completion that is the right one. These are the fields to set."""
    question = _named(_QUESTIONS, fields.texts)
    choices = next((path for path in fields.text_lists if _named(_CHOICES, [path.removesuffix(".text")])), None)
    right = _named(_RIGHT_CHOICES, [path for path in fields.holding(_is_label) if "." not in path])
    if not (question and choices and right):
        return
    keys = f"{choices.removesuffix('.text')}.label"
    if keys in fields.text_lists:
        position = f"{_variable(keys)}.index({_variable(right)})"
    else:
        position = (
            _variable(right) if str(fields.values[right][0]).isdigit() else f'"ABCDEFGHIJ".index({_variable(right)})'
        )
    passage = _named(_PASSAGES, fields.texts)
    asked = r"\n\n".join(map(_written, filter(None, [passage, question])))
    listed = rf"{{% for choice in {_variable(choices)} %}}- {{{{ choice }}}}\n{{% endfor %}}"
    yield {"field": [rf"{prompt}={asked}\n{listed}", f"{completion}={{{{ {_variable(choices)}[{position}] }}}}"]}


def _preference(fields: _Fields, is_asked: bool) -> Iterator[Proposal]:
    sides = [*fields.texts, *fields.conversations]
    chosen = _named([".*(chosen|preferred|accepted).*", "response_j"], sides)
    rejected = _named([".*rejected.*", "response_k"], sides)
    yield {"chosen_field": chosen, "rejected_field": rejected}
    yield {"prompt_field": _named(_QUESTIONS, sides), "chosen_field": chosen, "rejected_field": rejected}


def _sequence_to_sequence(fields: _Fields, is_asked: bool) -> Iterator[Proposal]:
    languages = [path for path in fields.texts if re.fullmatch(r"translation\..+|(?!id)[a-z]{2}", path)]
    inputs = fields.text("inputs_field", _SOURCES)
    targets = fields.reply("targets_field", _SUMMARIES, inputs)
    if len(languages) > 1 and not (inputs or targets):
        inputs, targets = sorted(languages, key=lambda path: not path.endswith("en"))[:2]
    if is_asked:
        yield from _multiple_choice(fields, "inputs", "targets")
        inputs = inputs or fields.text("inputs_field", _QUESTIONS, targets)
        inputs, targets = fields.two_texts(inputs, targets or fields.reply("targets_field", _REPLIES, inputs))
        passage = _named(_PASSAGES, [path for path in fields.texts if path not in (inputs, targets)])
        if inputs and passage and inputs != "inputs":
            template = f"inputs=question: {_written(inputs)} context: {_written(passage)}"
            yield {"field": [template], "targets_field": targets}
    yield {"inputs_field": inputs, "targets_field": targets}


def _classification(fields: _Fields, is_asked: bool) -> Iterator[Proposal]:
    if _named(_CHOICES, fields.lists):  # its label is the position of a choice
        return
    has_replies = fields.conversations or (_named(_QUESTIONS, fields.texts) and _named(_REPLIES, fields.texts))
    if has_replies and not is_asked:
        return
    labels = [path for path in fields.holding(_is_label) if not _named(_NOT_CONTENT[:1], [path])]
    label = _named(_LABELS, labels) or _named(["answer"], fields.holding(lambda value: isinstance(value, bool)))
    if is_asked and not label:
        label = min(labels, key=lambda path: len(set(map(str, fields.values[path]))), default=None)
    texts = [path for path in fields.longest_first if path != label]
    for first, second in [] if "column_1" in fields.values else _PAIRS:
        yield {"text_field": [_named([first], texts)], "text_pair_field": _named([second], texts), "label_field": label}
    body = _named(_PLAIN, texts) or next(iter(texts), None)
    title = _named(["title", r"column_\d+"], [path for path in texts if path != body])
    yield {"text_field": [title, body] if title else [body], "label_field": label}


def _token_classification(fields: _Fields, is_asked: bool) -> Iterator[Proposal]:
    words = _named(["tokens", "words", *([".*"] if is_asked else [])], fields.text_lists)
    if words:
        lengths = list(map(len, fields.values[words]))
        tags = [path for path in fields.lists if path != words and list(map(len, fields.values[path])) == lengths]
        yield {"words_field": words, "tags_field": _named([".*ner.*", ".*(tag|label).*", ".*"], tags)}
    for path in fields.lists:
        first = fields.values[path][0][0]
        keys = first.keys() if isinstance(first, dict) else set()
        if "result" in keys:  # a task of Label Studio's
            yield from ({"text_field": [text]} for text in fields.longest_first if text.startswith("data."))
        elif path != "tokens" and (keys & {"start", "start_offset"} or isinstance(first, list)):
            text = _named(_PLAIN + _OTHER_PLAIN, fields.texts) or next(iter(fields.longest_first), None)
            yield {"text_field": [text], "spans_field": path}


def _sentence_classification(fields: _Fields, is_asked: bool) -> Iterator[Proposal]:
    tags = _named([".*(tag|label).*"], fields.lists)
    yield {"sentences_field": _named(["sentences", "src", "text"], fields.text_lists), "tags_field": tags}


def _question_answering(fields: _Fields, is_asked: bool) -> Iterator[Proposal]:
    answers = _named(["answers?"], list(fields.values))
    passage = fields.text("context_field", _PASSAGES)
    yield {
        "question_field": fields.text("question_field", _QUESTIONS),
        "context_field": passage,
        "answers_field": answers,
    }


def _is_label(value: object) -> bool:
    return all(len(str(item)) <= _LONGEST_LABEL for item in (value if isinstance(value, list) else [value]))


def _named(names: Sequence[str], paths: Sequence[str]) -> str | None:
    """The field whose name fits the earliest of these patterns."""
    fitting = (path for name in names for path in paths if re.fullmatch(name, normalized(path.rpartition(".")[2])))
    return next(fitting, None)


def _variable(path: str) -> str:
    """A field as a template names it."""
    return path if all(map(str.isidentifier, path.split("."))) else f"this[{quote(path)}]"


def _written(path: str) -> str:
    return f"{{{{ {_variable(path)} }}}}"


# In the order in which they are proposed, which is from the most particular to the least.
_GUESSES: dict[str, Callable[[_Fields, bool], Iterator[Proposal] | tuple[()]]] = {
    "preference": _preference,
    "question_answering": _question_answering,
    "relation_extraction": lambda *_: (),
    "token_classification": _token_classification,
    "sentence_classification": _sentence_classification,
    "classification": _classification,
    "seq2seq": _sequence_to_sequence,
    "sft": _fine_tuning,
    **dict.fromkeys(("lm", "mlm", "span_corruption", "text"), _plain_text),
}
OTHER_OBJECTIVES = [name for name, guess in _GUESSES.items() if guess is not _plain_text]
