"""Writes the tokenizer_config.json of NAME.tokenizer/.

It names a generic class, which takes the saved file as it is. So it spells out what the original's class implied.
"""

import json
from typing import Any

from pipeline.tokenization import special_tokens
from pipeline.tokenization.backends.base import OpenedTokenizer
from pipeline.tokenization.special_tokens import named_tokens, unnamed_special
from pipeline.tokenization.tokenizer import TokenizerInfo
from pipeline.tokenization.tokenizer_files import TokenizerFiles, class_settings

# The settings that change none of our ids, and what transformers does with the tokenizer.
_COPIED = {
    "model_max_length": int,
    "padding_side": str,
    "truncation_side": str,
    "clean_up_tokenization_spaces": bool,
    "split_special_tokens": bool,
}


def saved_config(files: TokenizerFiles, opened: OpenedTokenizer, info: TokenizerInfo) -> bytes:
    """A config with which the saved tokenizer behaves in transformers as the original does."""
    templates = special_tokens.ChatTemplates(info.chat_template, info.tool_chat_template)
    settings = _token_settings(files, opened.tokens, info, templates)
    settings |= class_settings(files, info) | opened.saved_config | _copied_settings(files)
    optional = {
        "tokens_matched_in_text": info.requested or None,
        "max_position_embeddings": info.context,  # for us, since the model's config.json is not saved
        "chat_template": special_tokens.as_setting(templates),
    }
    settings |= {key: value for key, value in optional.items() if value is not None}
    return json.dumps(settings, indent=2).encode()


def _copied_settings(files: TokenizerFiles) -> dict[str, Any]:
    original = {"model_max_length": files.tokenizer_config.get("max_len")} | files.tokenizer_config
    copied = {key: original[key] for key, kind in _COPIED.items() if type(original.get(key)) is kind}
    inputs = original.get("model_input_names")
    if isinstance(inputs, list) and all(isinstance(name, str) for name in inputs):
        copied["model_input_names"] = inputs
    return copied


def _token_settings(
    files: TokenizerFiles, tokens: dict[int, str], info: TokenizerInfo, templates: special_tokens.ChatTemplates
) -> dict[str, Any]:
    """The settings that name special tokens."""
    settings: dict[str, Any] = {f"{role}_token": tokens[token_id] for role, token_id in info.roles.items()}
    # A token that we only guessed would otherwise become a variable of the template.
    settings = {
        key: token for key, token in settings.items() if key in info.template_variables or not templates.mention(key)
    }
    # transformers would give a new id to a token that the vocabulary lacks.
    known = set(tokens.values())
    settings |= {
        key: token for key, token in info.template_variables.items() if token in known or templates.mention(key)
    }
    # A variable of any other name than *_token is passed on only from this table.
    if extra := {key: settings.pop(key) for key in list(settings) if not key.endswith("_token")}:
        settings["extra_special_tokens"] = extra
    settings |= {key: None for key, token in named_tokens(files).items() if token is None}
    if tokens.get(info.pad) in info.special_tokens and info.pad not in info.separator:
        settings["pad_token"] = tokens[info.pad]
    others = dict.fromkeys([*unnamed_special(files), *(tokens[token_id] for token_id in info.sentinels)])
    if others_in_use := [token for token in others if token in info.special_tokens]:
        settings["additional_special_tokens"] = others_in_use
    return settings
