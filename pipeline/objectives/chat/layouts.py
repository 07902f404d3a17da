"""The layouts in which records hold conversations and preference pairs."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from pipeline.cells import as_scalar
from pipeline.errors import BadRecord, quote
from pipeline.json_terms import describe, text_of
from pipeline.objectives.chat.conversation import (
    Conversation,
    Message,
    PreferencePair,
    after_last_question,
    common_prefix,
)
from pipeline.objectives.chat.messages import (
    ROLES,
    Messages,
    as_json,
    from_json_text,
    read_messages,
    read_text_blocks,
    read_tools,
)
from pipeline.objectives.layouts import RecordLayout, Values

Record = dict[str, Any]
Form = Literal["chat", "instruction", "completion"]

_BESIDE_MESSAGES = ("system", "tools", "functions", "chat_template_kwargs")
_ALPACA_CONTEXT = ("input", "history")
_OTHER_CONTEXT = ("context", "system_prompt")  # as in Dolly and OpenOrca; no layout says where they go
_ASKING_ROLES = ("system", "developer", "user")
_LABELS = ("label", "kto_tag")
_PROMPT_FIELDS = ("prompt", "conversations", "messages", "instruction", "question", "input")  # of a pair, by preference
_USE_PREFERENCE = "Use --objective preference"
_NAME_THE_PROMPT = "Name one with --prompt_field"
_PYTHON_START = re.compile(r"\[?\{'(role|content|from|value)': ")
_PYTHON_ROLE = re.compile(r"'role': '(user|assistant)'|'from': '(human|gpt)'")


def chat_layout(field: str) -> RecordLayout:
    """A whole conversation in one field."""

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
        return _conversation(found, record, [field], "chat", wrap_tools=wrap_tools)

    return RecordLayout(
        {"messages": field}, "--messages_field", read, (*_BESIDE_MESSAGES, *_LABELS, "chosen"), refusing=_LABELS
    )


def completion_layout(prompt_field: str, completion_field: str) -> RecordLayout:
    """A prompt and its completion, each as text or as messages."""
    fields = {"prompt": prompt_field, "completion": completion_field}

    def read(values: Values, record: Record) -> Conversation:
        _refuse_bad_label(record, fields.values())
        prompt = _as_messages(values["prompt"], prompt_field)
        completion = _as_messages(values["completion"], completion_field)
        form: Form = "chat" if prompt or completion else "completion"
        prompt = prompt or _one_message("user", values["prompt"], prompt_field)
        completion = completion or _one_message("assistant", values["completion"], completion_field)
        whole = _joined(prompt, completion)
        has_earlier_replies = any(message["role"] == "assistant" for message in prompt.messages)
        prompt_length = len(prompt.messages) if has_earlier_replies else 0
        conversation = _conversation(whole, record, fields.values(), form, prompt_length)
        return replace(conversation, unread_fields=_filled(record, _ALPACA_CONTEXT + _OTHER_CONTEXT, fields.values()))

    optional = (*_BESIDE_MESSAGES, *_LABELS, *_ALPACA_CONTEXT, *_OTHER_CONTEXT)
    return RecordLayout(fields, "--prompt_field and --completion_field", read, optional, refusing=_LABELS)


def alpaca_layout() -> RecordLayout:
    """Alpaca's `instruction`, `input` and `output`, with LLaMA-Factory's `system` and `history`."""

    def read(values: Values, record: Record) -> Conversation:
        _refuse_bad_label(record, [])
        if isinstance(values["output"], list) and len(values["output"]) == 2:  # an earlier layout of LLaMA-Factory
            raise BadRecord(
                'field "output" is a list of two replies: this seems to be a preference pair',
                'Move them to "chosen" and "rejected" for --objective preference, join them if they are one reply',
            )
        whole = _alpaca_prompt(record).followed_by(_one_message("assistant", values["output"], "output"))
        conversation = _conversation(whole, record, [], "instruction", wrap_tools=True)
        return replace(conversation, unread_fields=_filled(record, _OTHER_CONTEXT, []))

    fields = {"instruction": "instruction", "output": "output"}
    optional = (*_BESIDE_MESSAGES, *_LABELS, *_ALPACA_CONTEXT, *_OTHER_CONTEXT)
    return RecordLayout(fields, "--prompt_field and --completion_field", read, optional, refusing=_LABELS)


def refused_preference_layout() -> RecordLayout:
    """A preference pair where a conversation is expected, which is recognised only to say what to do."""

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
        name = prompt_field or next(iter(_filled(record, _PROMPT_FIELDS, reply_fields.values())), "prompt")
        value = values["prompt"] if prompt_field else record.get(name)
        replies = {side: _as_messages(values[side], field) for side, field in reply_fields.items()}
        prompt = _as_messages(value, name)
        form: Form = "chat" if prompt or any(replies.values()) else "completion"
        read_fields = [name, *fields.values()]
        if name == "instruction" and not prompt:
            prompt = _alpaca_prompt(record)
            form = "instruction" if form == "completion" else form
            read_fields += _ALPACA_CONTEXT
        elif value and not prompt:
            prompt = _one_message("user", value, name)
        elif form == "completion":
            prompt, values = _split_shared_text(values, reply_fields)

        sides = []
        unread = _filled(record, _ALPACA_CONTEXT + _OTHER_CONTEXT, read_fields)
        for side, field in reply_fields.items():
            reply = replies[side] or _one_message("assistant", values[side], field)
            is_whole = reply.messages[0]["role"] in _ASKING_ROLES
            if not prompt and all(message["role"] == "assistant" for message in reply.messages):
                raise BadRecord(f"the pair has no prompt: field {quote(field)} holds only a reply", _NAME_THE_PROMPT)
            if prompt and is_whole and not _repeats(reply, prompt):
                unread += (name,)
            sides.append(prompt.followed_by(reply) if prompt and not is_whole else reply)
        shared = _shared_length(*(side.messages for side in sides))
        wrap_tools = name == "instruction" or _is_sharegpt(from_json_text(value))
        chosen, rejected = (
            _conversation(side, record, read_fields, form, _reply_start(side.messages, shared), wrap_tools)
            for side in sides
        )
        return PreferencePair(replace(chosen, unread_fields=unread), rejected)

    optional = (*_BESIDE_MESSAGES, *_ALPACA_CONTEXT, *_OTHER_CONTEXT, *_PROMPT_FIELDS)
    return RecordLayout(fields, "--prompt_field, --chosen_field and --rejected_field", read, optional)


def _conversation(
    found: Messages,
    record: Record,
    read_fields: Iterable[str],
    form: Form,
    prompt_length: int = 0,
    wrap_tools: bool = False,
) -> Conversation:
    """The messages together with the fields beside them, other than the `read_fields`."""
    beside = {name: record[name] for name in _BESIDE_MESSAGES if record.get(name) and name not in read_fields}
    if not beside:
        return Conversation(found.messages, None, {}, prompt_length, found.unweighted, form)
    if isinstance(beside.get("system"), list):
        beside["system"] = read_text_blocks(beside["system"], 'field "system"')
    system = {"role": "system", "content": beside.get("system")}
    if "system" in beside and found.messages[:1] != [system]:
        if not isinstance(beside["system"], str) or any(message["role"] == "system" for message in found.messages):
            raise BadRecord('field "system" would be lost: it must be text, and the only system message')
        found = Messages([system]).followed_by(found)
        prompt_length += 1 if prompt_length else 0
    tools = read_tools(beside.get("tools"), "tools", wrap_tools) or []
    tools += read_tools(beside.get("functions"), "functions", wrap=True) or []
    variables = from_json_text(beside.get("chat_template_kwargs")) or {}
    if not isinstance(variables, dict):
        raise BadRecord('field "chat_template_kwargs" is not an object', found=describe(variables))
    variables = as_json({name: value for name, value in variables.items() if value is not None}, "chat_template_kwargs")
    return Conversation(found.messages, tools or None, variables, prompt_length, found.unweighted, form)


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


def _joined(prompt: Messages, reply: Messages) -> Messages:
    """The whole conversation. Some datasets repeat the prompt at the start of the reply's field."""
    is_whole = reply.messages[0]["role"] in _ASKING_ROLES and _repeats(reply, prompt)
    return reply if is_whole else prompt.followed_by(reply)


def _repeats(whole: Messages, prompt: Messages) -> bool:
    return all(message in whole.messages for message in prompt.messages)


def _alpaca_prompt(record: Record) -> Messages:
    history = from_json_text(record.get("history")) or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise BadRecord('field "history" is not a list of [question, answer] pairs', found=describe(history))
    messages = [
        {"role": role, "content": text_of(text, 'an item of field "history"')}
        for pair in history
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    parts = [text_of(record.get(name), f"field {quote(name)}") for name in ("instruction", "input")]
    return Messages([*messages, {"role": "user", "content": "\n".join(part for part in parts if part)}])


def _split_shared_text(values: Values, fields: dict[str, str]) -> tuple[Messages, Values]:
    """The prompt with which both texts start, and what follows it in each."""
    texts = {side: text_of(values[side], f"field {quote(field)}") for side, field in fields.items()}
    prompt = common_prefix(*texts.values()).removesuffix(" ")
    if not prompt.strip():
        raise BadRecord("the pair has no prompt: its two texts do not start alike", _NAME_THE_PROMPT)
    return Messages([{"role": "user", "content": prompt}]), {side: text[len(prompt) :] for side, text in texts.items()}


def _shared_length(first: list[Message], second: list[Message]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _reply_start(messages: list[Message], shared: int) -> int:
    """Where one side's last reply starts. With tool calls, a reply is several messages."""
    return max(min(shared, len(messages) - 1), after_last_question(messages))


def _ends_with_reply(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] == "assistant"


def _filled(record: Record, names: Iterable[str], but: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in names if record.get(name) not in (None, "", [], "[]") and name not in but)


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
