"""Finds the begin, end, pad and other special tokens: from the config files, else the model, else convention."""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.tokenization.tokenizer_classes import DEFAULT_TOKENS, tokenizer_class
from pipeline.tokenization.tokenizer_files import TokenizerFiles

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
    """The two config files as one. As in transformers, the older file counts only beside an old config, and wins."""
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
