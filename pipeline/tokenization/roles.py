"""Finds the begin, end, pad and other tokens: from the config files, else the model, else convention."""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.tokenization.locate import TokenizerFiles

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


def _content(token: Any) -> str | None:
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def _named_settings(files: TokenizerFiles) -> dict[str, Any]:
    named = files.settings("tokenizer_config.json")
    return files.settings("special_tokens_map.json") | {key: value for key, value in named.items() if value}


def declared_special(files: TokenizerFiles) -> set[str]:
    settings = _named_settings(files)
    tokens = [settings.get(f"{role}_token") for role in CONVENTIONS]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        more = settings.get(key) or []
        tokens += more.values() if isinstance(more, dict) else more
    return {content for token in tokens if (content := _content(token))}


def find_roles(
    files: TokenizerFiles, ids: Mapping[str, int], controls: Mapping[str, int], by_model: Mapping[str, int]
) -> dict[str, int]:
    """`by_model` is what the tokenizer file itself says."""
    settings, model_config = _named_settings(files), files.settings("config.json")
    roles: dict[str, Any] = {}
    for role, names in CONVENTIONS.items():
        configured = model_config.get(f"{role}_token_id")
        configured = configured[0] if isinstance(configured, list) and configured else configured
        conventional = [controls[name] for name in names if name in controls]
        candidates = (
            ids.get(_content(settings.get(f"{role}_token")) or ""),
            by_model.get(role),
            configured if configured in controls.values() else None,
            conventional[0] if len(conventional) == 1 else None,  # of two, neither is a safe guess
        )
        if (found := next((token_id for token_id in candidates if token_id is not None), None)) is not None:
            roles[role] = found
    if "bos" not in roles and "<|endoftext|>" in controls and roles.get("eos") == controls["<|endoftext|>"]:
        roles["bos"] = roles["eos"]  # GPT-2's way
    return roles


def find_sentinels(controls: Mapping[str, int]) -> tuple[int, ...]:
    sentinels: list[int] = []
    while (name := f"<extra_id_{len(sentinels)}>") in controls:
        sentinels.append(controls[name])
    return tuple(sentinels)
