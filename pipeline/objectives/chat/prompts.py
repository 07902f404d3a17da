"""Puts a prompt together from a record's fields, and tells it apart from replies that repeat it."""

import re
import string
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from pipeline.common.errors import BadRecord, quote
from pipeline.common.values import describe, text_of
from pipeline.objectives.chat.conversation import Conversation, Message, common_prefix, strings_in
from pipeline.objectives.chat.messages import Messages, from_json_text, read_text_blocks

Record = dict[str, Any]

SYSTEM_FIELDS = ("system", "system_prompt", "system_message", "system_instruction")
CONTEXT_FIELDS = ("history", "instruction", "input", "context")  # which belong to a prompt that they stand beside
_RULING_ROLES = ("system", "developer")
_ASKING_ROLES = (*_RULING_ROLES, "user")

# The end of a prompt that hands over to the reply: a label such as "A:" or "### Response:", or a template's marker.
_CUE = re.compile(r"(?:(?:^|\n|[.?!] )[#* ]*\w+(?: \w+)?[:：]|\[/INST\]|\|>(?:assistant)?)\Z")
_GREETING = re.compile(r"\w{1,12}(?:,? \w{1,12})?[.!]?")  # a word or two, with which any reply may start
_INSIDE_WORD = re.compile("[A-Za-z0-9]{2}")  # the characters on both sides of a cut
_NEW_SENTENCE = re.compile(r"[.?!。？！]\w|\w[A-Z]")  # the same
# A transcript, as in hh-rlhf.
_HUMAN, _ASSISTANT = "\n\nHuman:", "\n\nAssistant:"
_SPEAKER = re.compile(f"({_HUMAN}|{_ASSISTANT})")


def runs_together(conversation: Conversation) -> bool:
    """Whether a reply starts a sentence right after its prompt's last character, as a table's two cells do."""
    prompt, reply = (conversation.messages[index]["content"] for index in (0, -1))
    return conversation.form == "completion" and bool(_NEW_SENTENCE.fullmatch(prompt[-1:] + reply[:1]))


def filled_fields(record: Record, names: Iterable[str], excluded: Collection[str]) -> list[str]:
    """Those of the named fields that are not empty in the record."""
    return [name for name in names if record.get(name) not in (None, "", [], "[]") and name not in excluded]


def missing_fields(record: Record, names: Iterable[str], excluded: Collection[str], prompt: list[Message]) -> list[str]:
    """Those of the named fields whose text is not in the prompt's messages."""
    missing = []
    for name in filled_fields(record, names, excluded):
        texts = list(strings_in(record[name]))
        if not texts or not _are_within(texts, prompt):
            missing.append(name)
    return missing


def _are_within(texts: Iterable[str], messages: list[Message]) -> bool:
    """Whether the messages hold these texts, in this order."""
    whole = "\n".join(message.get("content", "") for message in messages)
    position = 0
    for text in map(str.strip, texts):
        position = whole.find(text, position)
        if position < 0:
            return False
        position += len(text)
    return True


def text_prompt(value: object, field: str, record: Record, read_fields: Collection[str]) -> Messages:
    """A prompt that is text, joined with the fields that belong to it, other than the `read_fields`."""
    question = text_of(value, f"field {quote(field)}")
    if field == "instruction":
        names = filled_fields(record, ("history", "context"), read_fields)
        names += [] if "input" in read_fields else ["input"]  # for which "[]" is text like any other
    else:  # it may have been made from those fields
        names = missing_fields(record, CONTEXT_FIELDS, read_fields, [{"content": question}])
    history = _read_history(record["history"]) if "history" in names else []
    texts = {name: _context_text(record.get(name), name) for name in names if name != "history"}
    lines = [texts.get("instruction"), question, texts.get("input"), texts.get("context")]
    return Messages([*history, {"role": "user", "content": "\n".join(filter(None, lines))}])


def _context_text(value: object, name: str) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)  # several passages
    try:
        return text_of(value, f"field {quote(name)}")
    except BadRecord as bad:
        fix = f"Make it text, leave it out of the prompt with --ignore_keys {name}"
        raise BadRecord(bad.reason, fix, bad.found) from bad


def _read_history(value: object) -> list[Message]:
    history = from_json_text(value) or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise BadRecord(
            'field "history" is not a list of [question, answer] pairs',
            "Make it one, leave it out of the prompt with --ignore_keys history",
            describe(history),
        )
    return [
        {"role": role, "content": text_of(text, 'an item of field "history"')}
        for pair in history
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def with_system(found: Messages, record: Record, read_fields: Collection[str]) -> Messages:
    """The messages, after the system prompt that stands beside them."""
    for name in SYSTEM_FIELDS:
        value = record.get(name)
        if not value or name in read_fields:
            continue
        text = read_text_blocks(value, f"field {quote(name)}") if isinstance(value, list) else value
        system = {"role": "system", "content": text}
        is_in_prompt = name != "system" and not missing_fields(record, [name], (), found.messages[:-1])
        if is_in_prompt or found.messages[:1] == [system]:
            continue
        if not isinstance(text, str) or any(message["role"] == "system" for message in found.messages):
            raise BadRecord(
                f"field {quote(name)} would be lost: it must be text, and the only system message",
                f"Fix the record, leave the field out with --ignore_keys {name}",
            )
        found = Messages([system]).followed_by(found)
    return found


def joined(prompt: Messages, reply: Messages) -> Messages | None:
    """The whole conversation, with the prompt once. None if the reply's field has another prompt of its own."""
    if reply.messages[: len(prompt.messages)] == prompt.messages:
        return reply
    if reply.messages[0]["role"] not in _ASKING_ROLES:
        return prompt.followed_by(reply)
    rules = [message for message in prompt.messages if message["role"] in _RULING_ROLES]
    turns = [message for message in prompt.messages if message["role"] not in _RULING_ROLES]
    if not _are_within((message.get("content", "") for message in turns), reply.messages[:-1]):
        return None if turns[-1]["role"] == "user" else prompt.followed_by(reply)
    if _are_within((message.get("content", "") for message in rules), reply.messages[:1]):
        return reply
    return None if reply.messages[0]["role"] in _RULING_ROLES else Messages(rules).followed_by(reply)


def without_repeated_prompt(prompt: Messages, replies: list[Messages]) -> list[Messages]:
    """The replies to one prompt, without the copy of its text that they may start with.

    A reply may also restate a question on purpose. So a copy counts only if the prompt ends with a cue, or if both
    replies of a pair continue the prompt: each repeats it, or starts with white space.
    """
    question = prompt.messages[-1].get("content", "")
    texts = [reply.messages[0].get("content", "") for reply in replies]
    are_replies = all(reply.messages[0]["role"] == "assistant" for reply in replies)
    rests = [_text_after(question, text) for text in texts]
    if not are_replies or all(rest is None for rest in rests):
        return replies
    all_continue = all(rest is not None or text[:1].isspace() for text, rest in zip(texts, rests, strict=True))
    is_continued_pair = len(replies) > 1 and all_continue and not _GREETING.fullmatch(question.strip())
    if not is_continued_pair and not _CUE.search(question.strip()):
        return replies
    return [
        reply if rest is None else reply._replace(messages=[reply.messages[0] | {"content": rest}, *reply.messages[1:]])
        for reply, rest in zip(replies, rests, strict=True)
    ]


def _text_after(prompt: str, text: str) -> str | None:
    """What follows the prompt in a text that starts with it, whatever the white space around it; else None."""
    start, text = prompt.strip(), text.lstrip()
    if not start or not text.startswith(start) or _INSIDE_WORD.match(text, len(start) - 1):
        return None
    return text[len(start) :].removeprefix(prompt[len(prompt.rstrip()) :])


def shared_prompt(chosen: str, rejected: str) -> str:
    """The common start of a pair's two texts, as their prompt.

    The replies may start alike too, so the prompt is cut back to the end of a turn or of a word.
    """
    shared = common_prefix(chosen, rejected)
    if _is_transcript(shared) and _ASSISTANT in shared:
        return shared[: shared.rindex(_ASSISTANT)] + _ASSISTANT
    if any(_INSIDE_WORD.match(text, len(shared) - 1) for text in (chosen, rejected)):
        shared = shared.rstrip(string.ascii_letters + string.digits)
    return shared.removesuffix(" ")


def is_framed_in(prompt: Messages, sides: list[Messages]) -> bool:
    """Whether both texts of a pair start with a fuller form of the prompt, as "Q: Why?\\nA:" is of "Why?"."""
    shared = shared_prompt(*(side.messages[0]["content"] for side in sides)).strip()
    question = prompt.messages[0]["content"].strip()
    return len(prompt.messages) == 1 and shared.find(question) > 0 and bool(_CUE.search(shared))


def _is_transcript(text: str) -> bool:
    return text.lstrip().startswith(_HUMAN.lstrip())


def with_transcript_as_turns(conversation: Conversation) -> Conversation:
    """Turns a prompt that is a transcript ("Human: ... Assistant:") into messages. Any other stays as it is."""
    *earlier, prompt, reply = conversation.messages
    text = prompt["content"].strip()
    if not _is_transcript(text) or not text.endswith(_ASSISTANT):
        return conversation
    pieces = _SPEAKER.split("\n\n" + text.removesuffix(_ASSISTANT))
    turns = [
        {"role": "user" if speaker == _HUMAN else "assistant", "content": words.strip()}
        for speaker, words in zip(pieces[1::2], pieces[2::2], strict=True)
    ]
    messages = [*earlier, *turns, reply | {"content": reply["content"].strip()}]
    return replace(conversation, messages=messages, prompt_length=len(messages) - 1)
