"""Reads Mistral's `tekken.json`: ranks as in tiktoken, with the special tokens before them."""

import base64
from typing import Any

from pipeline.common.errors import FETCH_AGAIN, SettingsError
from pipeline.tokenization import specs
from pipeline.tokenization.formats import ranks
from pipeline.tokenization.tokenizer_files import TokenizerFiles

# Up to version 7, a file need not list its special tokens, and they are these.
_LAST_VERSION_WITH_DEFAULTS = 7
_DEFAULT_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)


def is_tekken(data: dict[str, Any]) -> bool:
    return isinstance(data.get("config"), dict) and "pattern" in data["config"] and isinstance(data.get("vocab"), list)


def to_spec(files: TokenizerFiles, data: dict[str, Any]) -> specs.Spec:
    config = data["config"]
    special_count = config["default_num_special_tokens"]
    # The file holds more ranks than the model uses.
    used = data["vocab"][: config["default_vocab_size"] - special_count]
    ids = {base64.b64decode(entry["token_bytes"]): entry["rank"] + special_count for entry in used}
    named = _named_special_tokens(files, data)
    special = {named.get(token_id, f"<SPECIAL_{token_id}>"): token_id for token_id in range(special_count)}
    return ranks.to_spec(files, ids, config["pattern"], special, begin_token="<s>")


def _named_special_tokens(files: TokenizerFiles, data: dict[str, Any]) -> dict[int, str]:
    if data.get("special_tokens") is not None:
        return {entry["rank"]: entry["token_str"] for entry in data["special_tokens"]}
    if int(data["config"]["version"].removeprefix("v")) > _LAST_VERSION_WITH_DEFAULTS:
        raise SettingsError(f"tokenizer {files.name} is a Tekken file that lacks its special_tokens", FETCH_AGAIN)
    return dict(enumerate(_DEFAULT_SPECIAL_TOKENS))
