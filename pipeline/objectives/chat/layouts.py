"""The layouts in which records hold conversations and preference pairs."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal

from pipeline.common.errors import BadRecord, quote
from pipeline.common.texts import Document
from pipeline.common.values import as_scalar, describe, text_of
from pipeline.objectives.chat.conversation import (
    Conversation,
    Message,
    PreferencePair,
    after_last_question,
)
from pipeline.objectives.chat.messages import (
    ROLES,
    Messages,
    as_json,
    from_json_text,
    read_messages,
    read_tools,
)
from pipeline.objectives.chat.prompts import (
    CONTEXT_FIELDS,
    SYSTEM_FIELDS,
    Record,
    filled_fields,
    is_framed_in,
    joined,
    missing_fields,
    shared_prompt,
    text_prompt,
    with_system,
    without_repeated_prompt,
)
from pipeline.objectives.layouts import RecordLayout, Values

Form = Literal["chat", "instruction", "completion"]

_FOR_TEMPLATE = ("tools", "functions", "chat_template_kwargs")
_BESIDE_MESSAGES = (*SYSTEM_FIELDS, *_FOR_TEMPLATE)
_ALPACA_REPLIES = ("output", "response")  # the second is Dolly's
_LABELS = ("label", "kto_tag")
_PROMPT_FIELDS = ("prompt", "conversations", "messages", "instruction", "question", "input")  # of a pair, by preference
_USE_PREFERENCE = "Use --objective preference"
_NAME_THE_PROMPT = "Name one with --prompt_field"
_PYTHON_START = re.compile(r"\[?\{'(role|content|from|value)': ")
_PYTHON_ROLE = re.compile(r"'role': '(user|assistant)'|'from': '(human|gpt)'")


def ignoring(keys: Collection[str], layout: RecordLayout) -> RecordLayout:
    """Applies --ignore_keys to a layout.

    An ignored field is not joined to the prompt, and the template may leave an ignored key out without an error.
    """
    ignored = frozenset(keys)
    hidden = ignored & {*SYSTEM_FIELDS, *CONTEXT_FIELDS}

    def read(values: Values, record: Record) -> Document | None:
        document = layout.read(values, {name: value for name, value in record.items() if name not in hidden})
        if isinstance(document, PreferencePair):
            sides = (replace(side, ignored_keys=ignored) for side in (document.chosen, document.rejected))
            return PreferencePair(*sides)
        return replace(document, ignored_keys=ignored) if isinstance(document, Conversation) else document

    return replace(layout, read=read) if ignored else layout


def chat_layout(field: str) -> RecordLayout:
    """A whole conversation in one field."""
    read_fields = _top_fields([field])

    def read(values: Values, record: Record) -> Conversation | None:
        _refuse_python_messages(values["messages"], field)
        items = from_json_text(values["messages"])
        if items is None:
            return None
        found = read_messages(items, field)
        _refuse_bad_label(record, [field])
        if record.get("chosen") and field != "chosen" and not _ends_with_reply(found.messages):
            raise _reply_is_in_chosen()
        wrap_tools = "tools" in record and _is_sharegpt(items)
        conversation = _conversation(found, record, read_fields, "chat", wrap_tools=wrap_tools)
        unread = missing_fields(record, ["context"], read_fields, conversation.messages)
        return replace(conversation, unread_fields=tuple(unread)) if unread else conversation

    optional = (*_BESIDE_MESSAGES, *_LABELS, "chosen", "context")
    return RecordLayout({"messages": field}, "--messages_field", read, optional, refusing=_LABELS)


def completion_layout(prompt_field: str, completion_field: str) -> RecordLayout:
    """A prompt and its completion, each as text or as messages."""
    fields = {"prompt": prompt_field, "completion": completion_field}
    read_fields = _top_fields(fields.values())

    def read(values: Values, record: Record) -> Conversation:
        _refuse_bad_label(record, read_fields)
        asked = _as_messages(values["prompt"], prompt_field)
        answered = _as_messages(values["completion"], completion_field)
        prompt = asked or text_prompt(values["prompt"], prompt_field, record, read_fields)
        reply = answered or _one_message("assistant", values["completion"], completion_field)
        (reply,) = without_repeated_prompt(prompt, [reply])
        whole = joined(prompt, reply) or prompt.followed_by(reply)
        has_earlier_replies = asked and any(message["role"] == "assistant" for message in prompt.messages)
        prompt_length = len(prompt.messages) if has_earlier_replies else 0
        conversation = _conversation(
            whole, record, read_fields, "chat" if asked or answered else "completion", prompt_length
        )
        unread = missing_fields(record, CONTEXT_FIELDS, read_fields, conversation.messages) if asked else []
        return replace(conversation, unread_fields=tuple(unread))

    optional = (*_BESIDE_MESSAGES, *_LABELS, *CONTEXT_FIELDS)
    return RecordLayout(fields, "--prompt_field and --completion_field", read, optional, refusing=_LABELS)


def alpaca_layouts() -> list[RecordLayout]:
    """Alpaca's `instruction`, `input` and `output`, and Dolly's `instruction`, `context` and `response`."""

    def read(values: Values, record: Record) -> Conversation:
        _refuse_bad_label(record, [])
        # A table that mixes the two has both columns.
        field = next((name for name in _ALPACA_REPLIES if record.get(name) not in (None, "")), "output")
        output = record.get(field)
        prompt = text_prompt(values["instruction"], "instruction", record, [])
        (reply,) = without_repeated_prompt(prompt, [_one_message("assistant", output, field)])
        return _conversation(prompt.followed_by(reply), record, [], "instruction", wrap_tools=True)

    flags = "--prompt_field and --completion_field"
    optional = (*_BESIDE_MESSAGES, *_LABELS, *CONTEXT_FIELDS)
    return [
        RecordLayout({"instruction": "instruction", "output": name}, flags, read, optional, refusing=_LABELS)
        for name in _ALPACA_REPLIES
    ]


def refused_preference_layout() -> RecordLayout:
    """A layout that recognises a preference pair under `sft`, only to name the right objective in the error."""

    def read(values: Values, _record: Record) -> None:
        if values["chosen"]:
            raise _reply_is_in_chosen()

    return RecordLayout({"chosen": "chosen"}, "--messages_field", read, is_offered=False)


def preference_layout(prompt_field: str | None, chosen_field: str, rejected_field: str) -> RecordLayout:
    """A better and a worse reply. Without a `prompt_field`, the prompt is in a usual field or starts both replies."""
    reply_fields = {"chosen": chosen_field, "rejected": rejected_field}
    fields = ({"prompt": prompt_field} if prompt_field else {}) | reply_fields

    def read(values: Values, record: Record) -> PreferencePair | None:
        if not values["chosen"] and not values["rejected"]:
            return None
        name = prompt_field or next(iter(filled_fields(record, _PROMPT_FIELDS, reply_fields.values())), "prompt")
        value = values["prompt"] if prompt_field else record.get(name)
        read_fields = _top_fields([name, *fields.values()])
        asked = _as_messages(value, name)
        answered = {side: _as_messages(values[side], field) for side, field in reply_fields.items()}
        replies = [
            answered[side] or _one_message("assistant", values[side], field) for side, field in reply_fields.items()
        ]
        form: Form = "instruction" if name == "instruction" else "completion"
        form = "chat" if asked or any(answered.values()) else form

        is_text_prompt = not asked and (bool(value) or name == "instruction")
        prompt = text_prompt(value, name, record, read_fields) if is_text_prompt else asked
        if prompt and form != "chat" and is_framed_in(prompt, replies):
            prompt = None
        sides, is_prompt_lost = _sides_after(prompt, replies) if prompt else (_whole_sides(replies, form), False)
        unread = [] if is_text_prompt else missing_fields(record, CONTEXT_FIELDS, read_fields, sides[0].messages)
        unread += [name] if is_prompt_lost else []

        shared = _shared_length(*(side.messages for side in sides))
        wrap_tools = name == "instruction" or _is_sharegpt(from_json_text(value))
        chosen, rejected = (
            _conversation(side, record, read_fields, form, _reply_start(side.messages, shared), wrap_tools)
            for side in sides
        )
        return PreferencePair(replace(chosen, unread_fields=tuple(unread)), rejected)

    optional = (*_BESIDE_MESSAGES, *CONTEXT_FIELDS, *_PROMPT_FIELDS)
    return RecordLayout(fields, "--prompt_field, --chosen_field and --rejected_field", read, optional)


def _sides_after(prompt: Messages, replies: list[Messages]) -> tuple[list[Messages], bool]:
    """Joins the prompt to each reply of a pair. Also tells whether a reply came with a different prompt instead."""
    *earlier, last = prompt.messages
    if (
        earlier
        and last["role"] == "assistant"
        and any(reply.messages in ([last], prompt.messages) for reply in replies)
    ):
        prompt = Messages(earlier)  # the field holds one whole side
    replies = without_repeated_prompt(prompt, replies)
    wholes = [joined(prompt, reply) for reply in replies]
    return [whole or reply for whole, reply in zip(wholes, replies, strict=True)], None in wholes


def _whole_sides(sides: list[Messages], form: Form) -> list[Messages]:
    """Each side of a pair that has no field for its prompt, as a whole conversation."""
    if form == "chat":
        if any(all(message["role"] == "assistant" for message in side.messages) for side in sides):
            raise BadRecord("the pair has no prompt: a side holds only a reply", _NAME_THE_PROMPT)
        return sides
    texts = [side.messages[0]["content"] for side in sides]
    prompt = shared_prompt(*texts)
    if not prompt.strip():
        raise BadRecord("the pair has no prompt: its two texts do not start alike", _NAME_THE_PROMPT)
    question = {"role": "user", "content": prompt}
    return [Messages([question, {"role": "assistant", "content": text[len(prompt) :]}]) for text in texts]


def _top_fields(names: Iterable[str]) -> set[str]:
    """The fields of a record that these names, which may be dotted, lead into."""
    return {name.partition(".")[0] for name in names}


def _conversation(
    found: Messages,
    record: Record,
    read_fields: Collection[str],
    form: Form,
    prompt_length: int = 0,
    wrap_tools: bool = False,
) -> Conversation:
    """A conversation of the messages and the record's system prompt, tools and template variables.

    `read_fields` have been read as messages already, and are not read again.
    """
    beside = {name: record[name] for name in _BESIDE_MESSAGES if record.get(name) and name not in read_fields}
    if not beside:
        return Conversation(found.messages, None, {}, prompt_length, found.unweighted, form)
    whole = with_system(found, record, read_fields)
    prompt_length += len(whole.messages) - len(found.messages) if prompt_length else 0
    tools = read_tools(beside.get("tools"), "tools", wrap_tools) or []
    tools += read_tools(beside.get("functions"), "functions", wrap=True) or []
    variables = from_json_text(beside.get("chat_template_kwargs")) or {}
    if not isinstance(variables, dict):
        raise BadRecord('field "chat_template_kwargs" is not an object', found=describe(variables))
    variables = as_json({name: value for name, value in variables.items() if value is not None}, "chat_template_kwargs")
    return Conversation(whole.messages, tools or None, variables, prompt_length, whole.unweighted, form)


def _one_message(role: str, value: object, field: str) -> Messages:
    return Messages([{"role": role, "content": text_of(value, f"field {quote(field)}")}])


def _as_messages(value: object, field: str) -> Messages | None:
    """The message or messages in a field that may hold text instead, and None if it does."""
    _refuse_python_messages(value, field)
    is_cell = isinstance(value, str)
    items = from_json_text(value) if isinstance(value, str) and value.startswith(("[", "{")) else value
    items = [items] if isinstance(items, dict) else items
    if not isinstance(items, list) or not any(isinstance(item, dict) for item in items):
        return None
    # A completion may well be JSON itself, so text counts as messages only if it has nothing else.
    if is_cell and not all(map(_looks_like_message, items)):
        return None
    return read_messages(items, field)


def _refuse_python_messages(value: object, field: str) -> None:
    if isinstance(value, str) and _PYTHON_START.match(value) and _PYTHON_ROLE.search(value):
        raise BadRecord(
            f"field {quote(field)} holds messages as Python prints them, which is not JSON",
            'If pandas wrote the file, write it again with to_json(path, orient="records", lines=True)',
        )


def _looks_like_message(item: object) -> bool:
    if not isinstance(item, dict):
        return False
    role = item.get("from") or item.get("role")
    has_content = bool(item.keys() & {"content", "value", "tool_calls"})
    return has_content and isinstance(role, str) and role in ROLES


def _is_sharegpt(items: object) -> bool:
    return isinstance(items, list) and any(
        isinstance(item, dict) and (item.get("from") or item.get("role") == "function_call") for item in items
    )


def _shared_length(first: list[Message], second: list[Message]) -> int:
    differing = (index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(differing, min(len(first), len(second)))


def _reply_start(messages: list[Message], shared: int) -> int:
    """Where one side's last reply starts. With tool calls, a reply is several messages."""
    return max(min(shared, len(messages) - 1), after_last_question(messages))


def _ends_with_reply(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] == "assistant"


def _refuse_bad_label(record: Record, read_fields: Iterable[str]) -> None:
    for name in _LABELS:
        label = record.get(name)
        label = as_scalar(label) if isinstance(label, str) else label
        # A `label` of 0 is more often a class.
        if (label is False or (name == "kto_tag" and label == 0)) and name not in read_fields:
            raise BadRecord(
                f"field {quote(name)} is false, which marks a reply that must not be imitated",
                f"For KTO, pass --packing none --keep_fields {name}. Or keep only the good replies with "
                f"--where '{name} == true', pair the rows up for --objective preference",
            )


def _reply_is_in_chosen() -> BadRecord:
    return BadRecord('the last reply is only in field "chosen": this is a preference pair', _USE_PREFERENCE)
