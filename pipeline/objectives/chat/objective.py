"""What the objectives that learn from conversations have in common: settings, tokenizing and warnings."""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pipeline.batches.ragged import Array
from pipeline.counters import Counters
from pipeline.errors import BadRecord, SettingsError, plural, quote
from pipeline.objectives.base import Objective
from pipeline.objectives.chat.conversation import Conversation
from pipeline.objectives.chat.tokens import MaskedText, tokens_before
from pipeline.settings import values
from pipeline.settings.common import OBJECTIVE, Settings
from pipeline.settings.declaration import encoding, setting
from pipeline.tokenizer import TokenizerNeeds

if TYPE_CHECKING:
    from pipeline.objectives.chat.encoder import ConversationEncoder

_MAX_KEYS_LISTED = 10
_RESERVED_VARIABLES = {"messages", "tools", "add_generation_prompt"}


def _template_variables(value: Any) -> str:
    """Parses a JSON object, or the mapping that TOML or Python gives, into JSON text."""
    try:
        variables = dict(value) if isinstance(value, Mapping) else json.loads(value)
        if isinstance(variables, dict) and not variables.keys() & _RESERVED_VARIABLES:
            return json.dumps(variables)
    except (TypeError, ValueError, RecursionError):
        pass
    raise ValueError(
        'a JSON object, such as {"enable_thinking": false}, without messages, tools or add_generation_prompt'
    )


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class ChatSettings(Settings):
    """The settings of all objectives that read conversations."""

    chat_template_kwargs: str | None = encoding(
        None, OBJECTIVE, _template_variables, "Variables for the chat template, as a JSON object.", metavar="JSON"
    )
    ignore_keys: Sequence[str] = setting(
        (), OBJECTIVE, values.text, "Do not warn that these keys' content is left out.", many=True, metavar="KEY"
    )


class Example(NamedTuple):
    """One tokenized conversation."""

    ids: Array
    loss_mask: Array
    text_length: int  # without the tokens that were put around its text
    lost_keys: set[str]  # under which the record has content that the ids lack


Prepared = Example | MaskedText
ChatSettingsT = TypeVar("ChatSettingsT", bound=ChatSettings)


class ChatObjective(Objective[ChatSettingsT]):
    """An objective whose documents are conversations, tokenized with a mask of what is learned."""

    has_length_limit = True
    is_plain_text = False
    train_on = "assistant"
    _any_encoder: "ConversationEncoder"  # once a conversation has needed one

    def set_up(self) -> None:
        if self.config.chat_template:
            self._encoder  # noqa: B018 (a template that cannot serve is refused before any work)

    @classmethod
    def text_trainer_mismatch(cls, config: ChatSettingsT) -> tuple[str, str]:
        return f"--objective {config.objective}", "it ignores loss_mask, and so would train on the prompts"

    @classmethod
    def tokenizer_needs(cls, config: ChatSettingsT) -> TokenizerNeeds:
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

    def prepare_conversation(self, conversation: Conversation) -> Prepared:
        """Renders the conversation if its form and the settings call for the chat template, and else tokenizes it."""
        has_template = {"chat": True, "instruction": self.info.chat_template, "completion": self.config.chat_template}
        if not has_template[conversation.form]:
            return self._plain_example(conversation)
        rendered = (self._tool_encoder if conversation.tools else self._encoder).render(conversation)
        rendered.lost_keys.update(conversation.unread_fields)
        return rendered

    def examples(self, prepared: Sequence[Prepared]) -> list[Example]:
        """The prepared conversations, all tokenized."""
        rendered = [one for one in prepared if not isinstance(one, Example)]
        tokenized = iter(self._any_encoder.tokenize(rendered) if rendered else ())
        examples = []
        for one in prepared:
            if isinstance(one, Example):
                examples.append(one)
            else:
                ids, loss_mask = next(tokenized)
                examples.append(Example(ids, loss_mask, len(ids), one.lost_keys))
        return examples

    def _plain_example(self, conversation: Conversation) -> Example:
        """The prompt and its completion as one text. Alpaca's fields each end with a blank line."""
        *earlier, completion = (message["content"] for message in conversation.messages)
        is_pair = conversation.form == "completion"
        if conversation.tools or (is_pair and len(earlier) > 1):
            fix = "auto" if self.info.chat_template else "FILE"
            raise BadRecord(
                f'field "{"tools" if conversation.tools else "system"}" would be lost',
                f"Put it into the prompt, pass --chat_template {fix}",
            )
        prompt = earlier[0] if is_pair else "".join(f"{text}\n\n" for text in earlier if text)
        encoded = self.tokenizer.encode([prompt + completion, prompt])
        ids = encoded.slice(0, 1).wrapped(self.info.begin, self.info.separator).values
        prompt_length = len(self.info.begin) + tokens_before(self.tokenizer, encoded[0], encoded[1], False)
        loss_mask = np.arange(len(ids)) >= (0 if self.train_on == "all" else prompt_length)
        lost_keys = {*conversation.unread_fields, *(["chat_template_kwargs"] if conversation.variables else [])}
        return Example(ids, loss_mask, len(encoded[0]), lost_keys)

    def settings_warnings(self) -> Iterator[str]:
        yield from super().settings_warnings()
        source = f"{self.info.chat_template or ''} {self.info.tool_chat_template or ''}"
        for name in json.loads(self.config.chat_template_kwargs or "{}"):
            if not re.search(rf"\b{re.escape(name)}\b", source):
                yield f"--chat_template_kwargs sets {quote(name)}, which the chat template does not use."

    def data_warnings(self, counters: Counters) -> Iterator[str]:
        yield from super().data_warnings(counters)
        lost = [entry for entry in counters["lost_keys"].items() if entry[0] not in self.config.ignore_keys]
        if not lost:
            return
        lost.sort(key=lambda entry: (-entry[1], entry[0]))
        listed = dict(lost[:_MAX_KEYS_LISTED])
        counts = ", ".join(f"{quote(key)} in {plural(count, 'document')}" for key, count in listed.items())
        more = f", and {plural(len(lost) - len(listed), 'other key')}" if len(lost) > len(listed) else ""
        fix = "Use a --chat_template that renders it"
        if listed.keys() & {"context", "system_prompt"}:
            fix = 'Join a context to the prompt, and rename system_prompt to "system"'
        if listed.keys() & {"input", "history"}:
            fix = "Alpaca's input and history are read if no field is named with a flag. Leave those flags out"
        keys = " ".join(key if key.isidentifier() else "KEY" for key in listed)
        yield f"Some content does not reach the output: {counts}{more}. {fix}, or pass --ignore_keys {keys}."
