"""Reads the vocabularies that list tokens as bytes, by rank: tiktoken's rank files and Mistral's `tekken.json`."""

import base64
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from pipeline.common.errors import FETCH_AGAIN, SettingsError, did_you_mean, quote
from pipeline.config import Config
from pipeline.config.paths import TIKTOKEN_PRESETS, tiktoken_preset_names
from pipeline.tokenization import specs
from pipeline.tokenization.tokenizer import TEXT, Slot, Template
from pipeline.tokenization.tokenizer_files import TokenizerFiles

_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2} \d+\r?\n")

# Up to version 7, a file need not list its special tokens, and they are these.
_LAST_VERSION_WITH_DEFAULTS = 7
_DEFAULT_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)


def is_tiktoken(files: TokenizerFiles) -> bool:
    return bool(_FIRST_LINE.match(files.main))


def read_tiktoken(files: TokenizerFiles, config: Config) -> specs.Spec:
    """Reads a rank file, in which each line is a token in Base64 and its rank.

    The file holds neither the rule that splits text into words nor the special tokens: --tiktoken_preset supplies them.
    """
    name = config.tiktoken_preset
    names = tiktoken_preset_names()
    if name is None:
        raise SettingsError(
            f"tokenizer {files.name} is a tiktoken rank file, which holds no splitting rule and no special tokens",
            f"Use the model's tokenizer.json, or choose them with --tiktoken_preset: {', '.join(names)}.",
        )
    if name not in names:
        raise SettingsError(
            f"--tiktoken_preset {quote(name)} does not exist",
            f"{did_you_mean(name, names)}The presets are {', '.join(names)}.",
        )
    ids = _read_ranks(files)
    preset = _read_preset(name)
    special = preset.special_ids(len(ids))
    if len(ids) != preset.ranks:
        mismatch = f"{files.name} has {len(ids):,} ranks, and --tiktoken_preset {name} is for {preset.ranks:,}"
        fitting = [other for other in names if _read_preset(other).ranks == len(ids)]
        if fitting:
            raise SettingsError(f"tokenizer {mismatch}", f"That is the size of {' and '.join(fitting)}.")
        if set(special.values()) & set(ids.values()):
            raise SettingsError(
                f"tokenizer {mismatch}: the preset's special tokens would take the ids of ordinary ones",
                "Use the model's tokenizer.json.",
            )
        if not config.model_vocab_size:
            size = max(*ids.values(), *special.values()) + 1
            raise SettingsError(
                f"tokenizer {mismatch}, so it is cut off or belongs to another model",
                f"{FETCH_AGAIN} If you made the file yourself, confirm its size with --model_vocab_size {size}.",
            )
    return _spec_from_ranks(files, ids, preset.pattern, special, preset.begin_token, preset.normalization)


class NumberedTokens(msgspec.Struct, forbid_unknown_fields=True):
    """Special tokens with consecutive ids, whose names differ in a number that stands for `{}`."""

    name: str
    first_number: int
    first_id: int
    count: int


class TiktokenPreset(msgspec.Struct, forbid_unknown_fields=True):
    """What a vendor's code says about its rank file: the content of a file in tokenizers_cfg/tiktoken/."""

    ranks: int  # how many the vendor's file has
    pattern: str
    special_tokens: dict[str, int]
    numbered_tokens: tuple[NumberedTokens, ...] = ()
    special_tokens_follow_ranks: bool = False  # so that their ids move if the file is extended
    begin_token: str | None = None  # if the model expects one before each text
    normalization: str | None = None

    def special_ids(self, rank_count: int) -> dict[str, int]:
        """All special tokens, in the order of their ids."""
        ids = dict(self.special_tokens)
        for run in self.numbered_tokens:
            ids |= {run.name.format(run.first_number + index): run.first_id + index for index in range(run.count)}
        shift = rank_count - self.ranks if self.special_tokens_follow_ranks else 0
        return {literal: ids[literal] + shift for literal in sorted(ids, key=ids.__getitem__)}


def _read_preset(name: str) -> TiktokenPreset:
    return msgspec.toml.decode((TIKTOKEN_PRESETS / f"{name}.toml").read_bytes(), type=TiktokenPreset)


def _read_ranks(files: TokenizerFiles) -> dict[bytes, int]:
    ids = {}
    for number, line in enumerate(files.main.decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            token, rank = line.split()
            ids[base64.b64decode(token, validate=True)] = int(rank)
        except ValueError as error:
            raise SettingsError(
                f"tokenizer {files.name}, line {number}, is not a token in Base64 and its rank", FETCH_AGAIN
            ) from error
    return ids


def is_tekken(data: dict[str, Any]) -> bool:
    return isinstance(data.get("config"), dict) and "pattern" in data["config"] and isinstance(data.get("vocab"), list)


def read_tekken(files: TokenizerFiles, data: dict[str, Any]) -> specs.Spec:
    """Reads the content of a tekken.json: ranks as in tiktoken, with the special tokens before them."""
    config = data["config"]
    special_count = config["default_num_special_tokens"]
    # The file holds more ranks than the model uses.
    used = data["vocab"][: config["default_vocab_size"] - special_count]
    ids = {base64.b64decode(entry["token_bytes"]): entry["rank"] + special_count for entry in used}
    named = _named_special_tokens(files, data)
    special = {named.get(token_id, f"<SPECIAL_{token_id}>"): token_id for token_id in range(special_count)}
    return _spec_from_ranks(files, ids, config["pattern"], special, begin_token="<s>")


def _named_special_tokens(files: TokenizerFiles, data: dict[str, Any]) -> dict[int, str]:
    if data.get("special_tokens") is not None:
        return {entry["rank"]: entry["token_str"] for entry in data["special_tokens"]}
    if int(data["config"]["version"].removeprefix("v")) > _LAST_VERSION_WITH_DEFAULTS:
        raise SettingsError(f"tokenizer {files.name} is a Tekken file that lacks its special_tokens", FETCH_AGAIN)
    return dict(enumerate(_DEFAULT_SPECIAL_TOKENS))


def _spec_from_ranks(
    files: TokenizerFiles,
    ids: Mapping[bytes, int],
    pattern: str,
    special: Mapping[str, int],
    begin_token: str | None = None,
    normalization: str | None = None,
) -> specs.Spec:
    """A byte-level BPE spec for tokens whose `ids` rise with their ranks. `pattern` splits text into words.

    tiktoken keeps a word that is a token whole. Otherwise it repeatedly joins the two neighbours that make the token of
    lowest rank. A BPE model does the same if it ignores merges for whole words, and if its merges are all the ways to
    make a token of two others, in the order of the ranks.
    """
    vocabulary = {token.decode("latin-1").translate(specs.BYTE_STAND_INS): ids[token] for token in ids}
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(vocabulary, key=vocabulary.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    # In the model too, or the library would number the special tokens by itself.
    vocabulary |= special
    if len(set(vocabulary.values())) != len(ids) + len(special):
        raise ValueError("two tokens have the same text or the same id")
    spec = specs.new_spec(
        model={"type": "BPE", "ignore_merges": True, "vocab": vocabulary, "merges": merges},
        normalizer={"type": normalization} if normalization else None,
        pre_tokenizer=specs.split_then_byte_level(pattern),
        decoder=specs.byte_level(),
    )
    spec["added_tokens"] = [specs.added_token(special[literal], literal, special=True) for literal in special]
    if begin_token is not None and begin_token in special and files.tokenizer_config.get("add_bos_token", True):
        single = (Slot(special[begin_token]), TEXT)
        spec["post_processor"] = specs.post_processor(Template(single, single * 2), {special[begin_token]: begin_token})
    return spec
