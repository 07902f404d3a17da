"""The base class of the objectives that learn from conversations, `sft` and `preference`."""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.errors import BadRecord, DatasetWarning, SettingsError, plural, quote
from pipeline.common.ragged import Array
from pipeline.common.values import listing
from pipeline.config import Config
from pipeline.objectives.base import Objective
from pipeline.objectives.chat.conversation import REASONING_KEYS, Conversation, strings_in
from pipeline.objectives.chat.prompts import runs_together, with_transcript_as_turns
from pipeline.objectives.chat.tokens import MaskedText, tokens_before
from pipeline.tokenization.tokenizer import TokenizerNeeds

if TYPE_CHECKING:
    from pipeline.objectives.chat.encoder import ConversationEncoder

_USUAL_KEYS = {*REASONING_KEYS, "content", "tools", "chat_template_kwargs"}  # a stored warning names no others


class Example(NamedTuple):
    """One tokenized conversation."""

    ids: Array
    loss_mask: Array
    text_length: int  # without the tokens that were put around its text
    lost_keys: set[str]  # under which the record has content that the ids lack


Prepared = Example | MaskedText


class ChatObjective(Objective):
    """An objective whose documents are conversations, tokenized with a mask of what is learned."""

    has_length_limit = True
    is_plain_text = False
    train_on = "assistant"
    _any_encoder: "ConversationEncoder"  # once a conversation has needed one

    def set_up(self) -> None:
        if self.config.chat_template:
            self._encoder  # noqa: B018 (a template that cannot serve is refused before any work)
        jinja_text = f"{self.info.chat_template or ''} {self.info.tool_chat_template or ''}"
        for name in json.loads(self.config.chat_template_kwargs or "{}"):
            if not re.search(rf"\b{re.escape(name)}\b", jinja_text):
                raise SettingsError(
                    f"--chat_template_kwargs sets {quote(name)}, which the chat template does not use",
                    "Check its spelling, or leave it out.",
                )

    @classmethod
    def text_trainer_mismatch(cls, config: Config) -> tuple[str, str]:
        return f"--objective {config.objective}", "it ignores loss_mask, and so would train on the prompts"

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return TokenizerNeeds(chat_template=True)

    @functools.cached_property
    def _encoder(self) -> "ConversationEncoder":
        return self._encoder_for(self.info.chat_template)

    @functools.cached_property
    def _tool_encoder(self) -> "ConversationEncoder":
        return self._encoder_for(self.info.tool_chat_template) if self.info.tool_chat_template else self._encoder

    def _encoder_for(self, template: str | None) -> "ConversationEncoder":
        from pipeline.objectives.chat.encoder import ConversationEncoder, EncoderOptions  # Jinja is slow to import

        config = self.config
        if template is None:
            raise SettingsError(
                f"conversations need a chat template, and tokenizer {self.info.name} has none",
                "Pass --chat_template FILE, or use the tokenizer of a chat model.",
            )
        if config.bos or config.separator:
            raise SettingsError(
                "--bos and --separator do not apply to conversations: the chat template places those tokens",
                "Leave them out.",
            )
        variables = json.loads(config.chat_template_kwargs or "{}")
        options = EncoderOptions(config.max_record_bytes, variables, self.train_on, config.on_special_token == "parse")
        self._any_encoder = ConversationEncoder(template, self.info, self.tokenizer, options)
        return self._any_encoder

    def prepare_conversations(self, conversations: list[Conversation], counters: Counters) -> list[Prepared]:
        """Prepares one document's conversations, and counts what `check_counts` and `data_warnings` need."""
        prepared = list(map(self._prepare_conversation, conversations))
        counters["chat_forms"]["bare" if isinstance(prepared[0], Example) else "templated"] += 1
        if isinstance(prepared[0], Example) and runs_together(conversations[0]):
            counters["chat_forms"]["run_together"] += 1
        lost_keys = {key for side in prepared for key in side.lost_keys}
        if lost_keys:
            counters["lost_keys"].update(lost_keys)
        return prepared

    def _prepare_conversation(self, conversation: Conversation) -> Prepared:
        """Renders the conversation if its form and the settings call for the chat template, and else tokenizes it."""
        for name in conversation.unread_fields:
            if name not in conversation.ignored_keys:
                raise BadRecord(
                    f"field {quote(name)} would be lost: the messages do not hold its text",
                    f"Put it into them, train without it with --ignore_keys {name}",
                )
        has_template = {"chat": True, "instruction": self.info.chat_template, "completion": self.config.chat_template}
        if not has_template[conversation.form]:
            return self._bare_example(conversation)
        if conversation.form == "completion":
            conversation = with_transcript_as_turns(conversation)
        return (self._tool_encoder if conversation.tools else self._encoder).render(conversation)

    def examples(self, prepared: Sequence[Prepared]) -> list[Example]:
        """The prepared conversations, all tokenized."""
        rendered = [conversation for conversation in prepared if not isinstance(conversation, Example)]
        tokenized = iter(self._any_encoder.tokenize(rendered) if rendered else ())
        examples = []
        for conversation in prepared:
            if isinstance(conversation, Example):
                examples.append(conversation)
            else:
                ids, loss_mask = next(tokenized)
                examples.append(Example(ids, loss_mask, len(ids), conversation.lost_keys))
        return examples

    def _bare_example(self, conversation: Conversation) -> Example:
        """Tokenizes a prompt and its completion as one text, with no template. Alpaca's fields get blank lines."""
        *earlier, completion = (message["content"] for message in conversation.messages)
        self._refuse_what_needs_template(conversation)
        prompt = earlier[0] if conversation.form == "completion" else "".join(f"{text}\n\n" for text in earlier if text)
        encoded = self.tokenizer.encode([prompt + completion, prompt])
        ids = self.with_begin_and_end(encoded.slice(0, 1)).values
        prompt_length = tokens_before(self.tokenizer, encoded[0], encoded[1], with_straddling=False)
        if prompt_length and self.is_own_token(encoded[0][:1], self.info.begin).any():
            prompt_length -= 1  # the prompt's first token is the begin token
        first_learned = 0 if self.train_on == "all" else len(self.info.begin) + prompt_length
        loss_mask = np.arange(len(ids)) >= first_learned
        lost_keys = {"chat_template_kwargs"} - conversation.ignored_keys if conversation.variables else set()
        return Example(ids, loss_mask, len(encoded[0]), lost_keys)

    def _refuse_what_needs_template(self, conversation: Conversation) -> None:
        """Raises an error if the record or the settings have something that bare text has no place for."""
        use_template = f"--chat_template {'auto' if self.info.chat_template else 'FILE'}"
        if json.loads(self.config.chat_template_kwargs or "{}"):
            raise SettingsError(
                "--chat_template_kwargs is set, but prompts and completions as text do not go through the template",
                f"Pass {use_template}.",
            )
        is_pair = conversation.form == "completion"
        has_content = {
            "tools": bool(conversation.tools),
            "chat_template_kwargs": any(strings_in(list(conversation.variables.values()))),
        }
        for key, is_present in has_content.items():
            if is_present and key not in conversation.ignored_keys:
                fix = f"Pass {use_template}, train without it with --ignore_keys {key}"
                raise BadRecord(f'field "{key}" would be lost without a chat template', fix)
        if is_pair and len(conversation.messages) > 2:
            what = "system prompt" if conversation.messages[0]["role"] == "system" else "history"
            fix = f"Pass {use_template}, name its field with --ignore_keys to train without it"
            raise BadRecord(f"the {what} would be lost without a chat template", fix)

    def check_counts(self, counters: Counters) -> None:
        if counters["chat_forms"]["bare"] and counters["chat_forms"]["templated"]:
            raise SettingsError(
                "some examples go through the chat template, while others, whose prompt and reply are text, do not",
                "Pass --chat_template auto to put all of them through it, or make a dataset for each kind.",
            )

    def data_warnings(self, counters: Counters) -> Iterator[DatasetWarning]:
        if run_together := counters["chat_forms"]["run_together"]:
            template = "auto" if self.info.chat_template else "FILE"
            yield DatasetWarning(
                f"In {plural(run_together, 'example')} the reply follows its prompt with no chat template and no "
                f"space. To train a model that chats, pass --chat_template {template}."
            )
        lost = dict(sorted(counters["lost_keys"].items(), key=lambda entry: (-entry[1], entry[0])))
        if not lost:
            return
        kinds = [f'"{key}" in {plural(count, "document")}' for key, count in lost.items() if key in _USUAL_KEYS]
        others = [key for key in lost if key not in _USUAL_KEYS]
        kinds += [f"{plural(len(others), 'other key')} of messages (--dry_run shows which)"] if others else []
        yield DatasetWarning(
            f"The model's format has no place for some content, which is left out: {', '.join(kinds)}. "
            "Use a --chat_template that renders it, or name the keys with --ignore_keys.",
            listing(others) if others else "",
        )
