"""Finds a tokenizer's chat templates, and the special tokens that transformers passes to them."""

import json
import re
from typing import Any, NamedTuple

from pipeline import storage
from pipeline.errors import SettingsError, quote
from pipeline.tokenization.special_tokens import named_tokens
from pipeline.tokenization.tokenizer_classes import DEFAULT_TOKENS, tokenizer_class
from pipeline.tokenization.tokenizer_files import TOOL_TEMPLATE_FILE, TokenizerFiles
from pipeline.tokenizer import TokenizerInfo


class ChatTemplates(NamedTuple):
    """The source of the usual template, and of the one for conversations with tools."""

    default: str | None = None
    tool_use: str | None = None

    def mention(self, variable: str) -> bool:
        return any(re.search(rf"\b{re.escape(variable)}\b", source) for source in self if source)


def find_templates(files: TokenizerFiles, path: str | None, is_rendered: bool) -> ChatTemplates:
    """The template at `path`, which is --chat_template; else, and for "auto", the tokenizer's own."""
    if path and path != "auto":
        return _read_template(path)
    in_files = [files.companions.get(name) for name in ("chat_template.jinja", TOOL_TEMPLATE_FILE)]
    if in_files != [None, None]:
        return ChatTemplates(*(None if one is None else one.decode("utf-8-sig", "replace") for one in in_files))
    setting = files.tokenizer_config.get("chat_template")
    # A multimodal model's processor keeps its template in a file of its own.
    setting = setting or files.json_object("chat_template.json").get("chat_template", setting)
    if is_rendered and setting and _from_setting(setting) == ChatTemplates():
        raise SettingsError(
            f"the chat_template in the configs of tokenizer {files.name} holds no template that can be used",
            'Write it as text or as [{"name": "default", "template": "..."}], or pass --chat_template FILE.',
        )
    return _from_setting(setting)


def _read_template(path: str) -> ChatTemplates:
    fix = 'Give the path of a Jinja file, or of a JSON file with a "chat_template" key.'
    try:
        text = storage.read_bytes(path).decode("utf-8-sig")
        content = json.loads(text) if path.endswith(".json") else {"chat_template": text}
    except RecursionError:
        raise SettingsError(f"--chat_template {quote(path)} is nested too deeply", fix) from None
    except (OSError, ValueError) as error:
        reason = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else getattr(error, "strerror", error)
        raise SettingsError(f"--chat_template {quote(path)} cannot be read: {reason}", fix) from error
    templates = _from_setting(content.get("chat_template") if isinstance(content, dict) else None)
    if templates == ChatTemplates():
        raise SettingsError(f"--chat_template {quote(path)} is JSON that holds no template", fix)
    return templates


def _from_setting(setting: Any) -> ChatTemplates:
    """The templates of a `chat_template` key, which holds one template or several named ones."""
    if isinstance(setting, list):
        setting = {str(entry.get("name")): entry.get("template") for entry in setting if isinstance(entry, dict)}
    by_name = setting if isinstance(setting, dict) else {"default": setting}
    sources = (by_name.get(name) for name in ChatTemplates._fields)
    return ChatTemplates(*(source if isinstance(source, str) else None for source in sources))


def as_setting(templates: ChatTemplates) -> Any:
    """The value of `chat_template` in a tokenizer_config.json."""
    if templates.tool_use is None:
        return templates.default
    return [{"name": name, "template": source} for name, source in templates._asdict().items() if source is not None]


def _variables_of_roles(info: TokenizerInfo) -> dict[str, str]:
    literals = {token_id: literal for literal, token_id in (info.special_tokens | info.added).items()}
    return {f"{role}_token": literals[token_id] for role, token_id in info.roles.items() if token_id in literals}


def template_variables(files: TokenizerFiles, info: TokenizerInfo) -> dict[str, str]:
    """The tokens that the configs name, over their class's defaults. With no known class, over those that we found."""
    defaults = DEFAULT_TOKENS.get(tokenizer_class(files) or "")
    if defaults is None:
        variables = _variables_of_roles(info)
    else:
        variables = {f"{role}_token": literal for role, literal in defaults.items()}
    return {key: literal for key, literal in (variables | named_tokens(files)).items() if literal is not None}
