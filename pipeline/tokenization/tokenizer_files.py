"""A tokenizer's files in memory, and the settings that its config files hold."""

import functools
import json
from dataclasses import dataclass, field
from typing import Any

from pipeline.errors import SettingsError

KINDS_OF_FILE = (
    "Give a tokenizer.json, a SentencePiece .model, tekken.json, a tiktoken rank file, vocab.json with merges.txt, "
    "vocab.txt, or their folder."
)
TOOL_TEMPLATE_FILE = "additional_chat_templates/tool_use.jinja"
COMPANIONS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
    "chat_template.jinja",
    "chat_template.json",
    TOOL_TEMPLATE_FILE,
    "merges.txt",
    "vocab.bpe",
)


@dataclass(frozen=True)
class TokenizerFiles:
    """The main file, which holds the vocabulary, and the `COMPANIONS` and any tokenizer.json beside it."""

    name: str  # for messages
    main_name: str
    main: bytes
    companions: dict[str, bytes]
    hub_commit: str | None = None
    warnings: list[str] = field(default_factory=list)  # whoever reads the files adds to these

    def json_object(self, name: str) -> dict[str, Any]:
        """A companion JSON file's content; empty if there is none."""
        try:
            content = json.loads(self.companions.get(name, b"{}"))
        except ValueError as error:
            raise SettingsError(f"{name} beside tokenizer {self.name} is not valid JSON: {error}", "Fix it.") from error
        except RecursionError:
            raise SettingsError(f"{name} beside tokenizer {self.name} is nested too deeply", "Fix it.") from None
        return content if isinstance(content, dict) else {}

    @functools.cached_property
    def tokenizer_config(self) -> dict[str, Any]:
        """The content of tokenizer_config.json."""
        return self.json_object("tokenizer_config.json")

    @functools.cached_property
    def model_config(self) -> dict[str, Any]:
        """The content of config.json. Of a multimodal model, the language part's settings win."""
        config = self.json_object("config.json")
        return config | config["text_config"] if isinstance(config.get("text_config"), dict) else config
