"""Reads a tiktoken rank file, in which each line is a token in Base64 and its rank.

The file holds neither the rule that splits text into words nor the special tokens: --tiktoken_preset supplies them.
"""

import base64
import re

import msgspec

from pipeline.common.errors import FETCH_AGAIN, SettingsError, did_you_mean, quote
from pipeline.config import Config
from pipeline.config.paths import TIKTOKEN_PRESETS, tiktoken_preset_names
from pipeline.tokenization import specs
from pipeline.tokenization.formats import ranks
from pipeline.tokenization.tokenizer_files import TokenizerFiles

_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2} \d+\r?\n")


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


def read_preset(name: str) -> TiktokenPreset:
    return msgspec.toml.decode((TIKTOKEN_PRESETS / f"{name}.toml").read_bytes(), type=TiktokenPreset)


def recognises(files: TokenizerFiles) -> bool:
    return bool(_FIRST_LINE.match(files.main))


def read(files: TokenizerFiles, config: Config) -> specs.Spec:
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
    preset = read_preset(name)
    special = preset.special_ids(len(ids))
    if len(ids) != preset.ranks:
        mismatch = f"{files.name} has {len(ids):,} ranks, and --tiktoken_preset {name} is for {preset.ranks:,}"
        fitting = [other for other in names if read_preset(other).ranks == len(ids)]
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
    return ranks.to_spec(files, ids, preset.pattern, special, preset.begin_token, preset.normalization)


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
