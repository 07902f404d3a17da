"""Finds a tokenizer's special tokens and chat templates, from its configs and its vocabulary."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pipeline import storage
from pipeline.common.errors import SettingsError, quote
from pipeline.tokenization.tokenizer import TokenizerInfo
from pipeline.tokenization.tokenizer_files import DEFAULT_TOKENS, TOOL_TEMPLATE_FILE, TokenizerFiles, tokenizer_class

# The usual literals for each role that a special token can have.
CONVENTIONS = {
    "eos": ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<EOS>", "[EOS]", "<|eos|>"),
    "bos": ("<|begin_of_text|>", "<|startoftext|>", "<s>", "<bos>", "<BOS>", "[BOS]", "<|bos|>"),
    "pad": ("<pad>", "[PAD]", "<|padding|>", "<|pad|>", "<PAD>"),
    "unk": ("<unk>", "[UNK]", "<UNK>", "<|unk|>"),
    "cls": ("[CLS]", "<cls>"),
    "sep": ("[SEP]", "<sep>"),
    "mask": ("[MASK]", "<mask>"),
}
CONVENTIONAL = frozenset(name for names in CONVENTIONS.values() for name in names)
SENTINEL = re.compile(r"▁?(<extra_id_\d+>)")


def literal_of(token: Any) -> str | None:
    """The text of a token that a config gives as text or as an object."""
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def _token_settings(files: TokenizerFiles) -> dict[str, Any]:
    """The two config files as one.

    As in transformers, special_tokens_map.json wins, but is read only if the config has no added_tokens_decoder.
    """
    if "added_tokens_decoder" in files.tokenizer_config:
        return files.tokenizer_config
    return files.tokenizer_config | files.json_object("special_tokens_map.json")


def named_tokens(files: TokenizerFiles) -> dict[str, str | None]:
    """The tokens that the configs name, by keys such as "eos_token". None means that there is no such token."""
    settings = _token_settings(files)
    named = {key: value for key, value in settings.items() if key.endswith("_token")}
    for key in ("model_specific_special_tokens", "extra_special_tokens"):
        if isinstance(settings.get(key), dict):
            named |= settings[key]
    return {key: literal_of(value) for key, value in named.items() if value is None or literal_of(value) is not None}


def unnamed_special(files: TokenizerFiles) -> list[str]:
    """The literals in the configs' lists of further special tokens."""
    tokens: list[Any] = []
    for settings in (files.tokenizer_config, files.json_object("special_tokens_map.json")):
        for key in ("additional_special_tokens", "extra_special_tokens"):
            listed = settings.get(key) or []
            tokens += listed.values() if isinstance(listed, dict) else listed
    return [literal for literal in map(literal_of, tokens) if literal]


def declared_special(files: TokenizerFiles) -> set[str]:
    """The literals of all tokens that the configs call special."""
    return {*filter(None, named_tokens(files).values()), *unnamed_special(files)}


def _configured_ids(files: TokenizerFiles, role: str) -> list[Any]:
    """The ids that the model's config.json has for a role. It may list several end tokens."""
    configured = files.json_object("config.json").get(f"{role}_token_id")
    if configured is None:
        return []
    return configured if isinstance(configured, list) else [configured]


def find_roles(
    files: TokenizerFiles, ids: Mapping[str, int], special: Mapping[str, int], by_model: Mapping[str, int]
) -> dict[str, int]:
    """The id for each role that has one. `by_model` is what the tokenizer file itself says."""
    named = named_tokens(files)
    class_defaults = DEFAULT_TOKENS.get(tokenizer_class(files) or "", {})
    refused = {role for role in CONVENTIONS if named.get(f"{role}_token", "") is None}
    roles: dict[str, int] = {}
    for role, usual_names in CONVENTIONS.items():
        conventional = [special[name] for name in usual_names if name in special]
        candidates = [
            ids.get(named.get(f"{role}_token") or ""),
            by_model.get(role),
            special.get(class_defaults.get(role, "")) if role in ("bos", "eos") else None,
            *(token_id for token_id in _configured_ids(files, role)[:1] if token_id in special.values()),
            conventional[0] if len(conventional) == 1 else None,  # of two, neither is a safe guess
        ]
        found = [token_id for token_id in candidates if token_id is not None]
        if found and role not in refused:
            roles[role] = found[0]
    ends_like_gpt2 = "<|endoftext|>" in special and roles.get("eos") == special["<|endoftext|>"]
    if ends_like_gpt2 and "bos" not in {*roles, *refused}:
        roles["bos"] = roles["eos"]
    return roles


def find_sentinels(special: Mapping[str, int]) -> tuple[int, ...]:
    """The ids of <extra_id_0>, <extra_id_1> and so on."""
    sentinels: list[int] = []
    while (name := f"<extra_id_{len(sentinels)}>") in special:
        sentinels.append(special[name])
    return tuple(sentinels)


class ChatTemplates(NamedTuple):
    """The Jinja text of the usual template, and of the one for conversations with tools."""

    default: str | None = None
    tool_use: str | None = None

    def mention(self, variable: str) -> bool:
        return any(re.search(rf"\b{re.escape(variable)}\b", text) for text in self if text)


def find_templates(files: TokenizerFiles, path: str | None, is_rendered: bool) -> ChatTemplates:
    """The template at `path`, which is --chat_template; else, and for "auto", the tokenizer's own."""
    if path and path != "auto":
        return _read_template(path)
    in_files = [files.companions.get(name) for name in ("chat_template.jinja", TOOL_TEMPLATE_FILE)]
    if in_files != [None, None]:
        return ChatTemplates(*(None if raw is None else raw.decode("utf-8-sig", "replace") for raw in in_files))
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
    texts = (by_name.get(name) for name in ChatTemplates._fields)
    return ChatTemplates(*(text if isinstance(text, str) else None for text in texts))


def as_setting(templates: ChatTemplates) -> Any:
    """The value of `chat_template` in a tokenizer_config.json."""
    if templates.tool_use is None:
        return templates.default
    return [{"name": name, "template": text} for name, text in templates._asdict().items() if text is not None]


def _variables_of_roles(info: TokenizerInfo) -> dict[str, str]:
    literals = {token_id: literal for literal, token_id in (info.special_tokens | info.added).items()}
    return {f"{role}_token": literals[token_id] for role, token_id in info.roles.items() if token_id in literals}


def template_variables(files: TokenizerFiles, info: TokenizerInfo) -> dict[str, str]:
    """The special tokens that a chat template can use, by names such as `eos_token`.

    Those that the configs name win. The rest are the class's defaults or, if the class is unknown, the roles we found.
    """
    defaults = DEFAULT_TOKENS.get(tokenizer_class(files) or "")
    if defaults is None:
        variables = _variables_of_roles(info)
    else:
        variables = {f"{role}_token": literal for role, literal in defaults.items()}
    return {key: literal for key, literal in (variables | named_tokens(files)).items() if literal is not None}
