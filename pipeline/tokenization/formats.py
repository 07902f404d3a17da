"""Reads a tokenizer's files as a spec, the content of a `tokenizer.json`.

The formats are tokenizer.json itself, vocab.json with merges.txt, BERT's vocab.txt, and those of `rank_files.py`.
"""

import codecs
import re
from typing import NamedTuple

import orjson

from pipeline.common import events
from pipeline.common.errors import FETCH_AGAIN, SettingsError, quote
from pipeline.config import Config
from pipeline.tokenization import rank_files, specs
from pipeline.tokenization.tokenizer_files import (
    KINDS_OF_FILE,
    LIKE_BERT,
    LIKE_GPT2,
    USE_JSON,
    TokenizerFiles,
    class_family,
    tokenizer_class,
)

_CONFIG_KEYS = {"model_type", "architectures", "vocab_size", "tokenizer_class", "model_max_length"}
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}

# GPT-2's rule ends a word between punctuation and a letter or a line break, so its training cannot make such merges.
_MERGE_ACROSS_GPT2_WORDS = re.compile(r"[(._] [a-z]+|[).;] Ċ")


def is_spec_format(files: TokenizerFiles) -> bool:
    """Whether `read_spec` knows the format of the files."""
    return _is_json(files) or rank_files.is_tiktoken(files) or _is_wordpiece(files)


def read_spec(files: TokenizerFiles, config: Config) -> specs.Spec:
    """The files' spec, with the tokens that their configs add, and without dropout."""
    if _is_json(files):
        spec = _read_json(files)
    elif rank_files.is_tiktoken(files):
        spec = rank_files.read_tiktoken(files, config)
    else:
        spec = _read_wordpiece(files)
    spec["added_tokens"] = spec.get("added_tokens") or []
    if spec["model"].get("dropout"):
        spec["model"]["dropout"] = None
    specs.add_declared_tokens(spec, files)
    return spec


def _is_json(files: TokenizerFiles) -> bool:
    return files.main_name.lower() != "vocab.txt" and bool(re.match(rb"(\xef\xbb\xbf)?\s*\{", files.main))


def _read_json(files: TokenizerFiles) -> specs.Spec:
    """Reads a tokenizer.json, a tekken.json or a vocab.json, which it tells apart by their content."""
    try:
        data: specs.Spec = orjson.loads(files.main.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise SettingsError(f"tokenizer {files.name} is corrupt or cut off: {error}", FETCH_AGAIN) from error
    if isinstance(data.get("model"), dict) and isinstance(data["model"].get("vocab"), dict | list):
        _follow_config(data, files)
        return data
    if rank_files.is_tekken(data):
        return rank_files.read_tekken(files, data)
    if data and all(type(value) is int for value in data.values()) and "vocab_size" not in data:
        return _read_vocab_and_merges(files, data)
    if _CONFIG_KEYS & data.keys():
        what = "a model's or tokenizer's configuration, with no vocabulary"
    else:
        what = "JSON, but not a tokenizer"
    raise SettingsError(f"tokenizer {files.name} is {what}", KINDS_OF_FILE)


def _follow_config(spec: specs.Spec, files: TokenizerFiles) -> None:
    """Applies the settings of tokenizer_config.json that override the spec in transformers, and so in training."""
    family = class_family(files)
    normalizer = spec.get("normalizer") or {}
    pre_tokenizer = spec.get("pre_tokenizer") or {}
    if family in LIKE_BERT and normalizer.get("type") == "BertNormalizer":
        component = normalizer
        keys = _BERT_SETTINGS
    elif family in LIKE_GPT2 and pre_tokenizer.get("type") == "ByteLevel":
        component = pre_tokenizer
        keys = {"add_prefix_space": "add_prefix_space"}
    else:
        return
    for in_config, in_spec in keys.items():
        if isinstance(files.tokenizer_config.get(in_config), bool):
            component[in_spec] = files.tokenizer_config[in_config]


def _read_vocab_and_merges(files: TokenizerFiles, vocabulary: dict[str, int]) -> specs.Spec:
    """Reads vocab.json with merges.txt: a byte-level BPE, whose class says how text is split into words."""
    content = files.companions.get("merges.txt") or files.companions.get("vocab.bpe")
    if content is None:
        raise SettingsError(f"tokenizer {files.name} is a vocabulary with no merges.txt beside it", KINDS_OF_FILE)
    if "Ġ" not in vocabulary or "a</w>" in vocabulary:
        raise SettingsError(
            f"tokenizer {files.name} is not byte-level BPE, and its files do not say how it splits text",
            "Save it as a tokenizer.json with the library that made it.",
        )
    lines = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")
    merges = [line for line in lines if line and not line.startswith("#version")]
    splitting = _find_splitting(files, merges)
    prefix_space = bool(files.tokenizer_config.get("add_prefix_space"))
    byte_level = specs.byte_level(prefix_space)
    return specs.new_spec(
        model={"type": "BPE", "vocab": vocabulary, "merges": merges},
        normalizer={"type": splitting.normalization} if splitting.normalization else None,
        pre_tokenizer=specs.split_then_byte_level(splitting.pattern, prefix_space) if splitting.pattern else byte_level,
        decoder=byte_level,
    )


class _Splitting(NamedTuple):
    """What happens to text before the merges."""

    pattern: str | None = None  # None for GPT-2's
    normalization: str | None = None


def _qwen_splitting(letters: str) -> _Splitting:
    words = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+|\p{{N}}"
    return _Splitting(rf"{words}| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+", "NFC")


_SPLITTING_BY_CLASS = {
    **{f"{model}Tokenizer": _Splitting() for model in LIKE_GPT2},
    "GPTNeoXTokenizer": _Splitting(normalization="NFC"),
    "Qwen2Tokenizer": _qwen_splitting(r"\p{L}"),
    "Qwen3_5Tokenizer": _qwen_splitting(r"\p{L}\p{M}"),
}


def _find_splitting(files: TokenizerFiles, merges: list[str]) -> _Splitting:
    name = tokenizer_class(files)
    model_type = files.json_object("config.json").get("model_type")
    fix = f"{USE_JSON} If it splits text as GPT-2 or Qwen does, set tokenizer_class to GPT2Tokenizer or Qwen2Tokenizer "
    fix += "in a tokenizer_config.json beside it."
    splitting = _SPLITTING_BY_CLASS.get(name or "GPT2Tokenizer")
    if splitting is None or (name is None and model_type):
        owner = f"its class {quote(name)}" if name else f"a model of type {quote(str(model_type))}"
        raise SettingsError(
            f"tokenizer {files.name} is vocab.json with merges.txt, which do not say how {owner} splits text", fix
        )
    crossing = next(filter(_MERGE_ACROSS_GPT2_WORDS.fullmatch, merges), None)
    if splitting.pattern is None and crossing:
        raise SettingsError(
            f"tokenizer {files.name} does not split text as GPT-2 does, since it has the merge {quote(crossing)}, "
            "and its files give no other rule",
            f"{USE_JSON} For Qwen, set tokenizer_class to Qwen2Tokenizer in a tokenizer_config.json beside it.",
        )
    return splitting


def _is_wordpiece(files: TokenizerFiles) -> bool:
    return files.main_name.lower().endswith(".txt")


def _read_wordpiece(files: TokenizerFiles) -> specs.Spec:
    """Reads BERT's vocab.txt, which has a WordPiece token on each line."""
    tokens = files.main.decode("utf-8-sig", "replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
    if "[UNK]" not in tokens:
        raise SettingsError(f"tokenizer {files.name} is not BERT's vocab.txt: no line is [UNK]", KINDS_OF_FILE)
    name = tokenizer_class(files) or "BertTokenizer"
    if name.removesuffix("Tokenizer") not in LIKE_BERT:
        raise SettingsError(
            f"tokenizer {files.name} is a vocab.txt, which does not say how its class {quote(name)} splits text",
            f"{USE_JSON} If it splits text as BERT does, set tokenizer_class to BertTokenizer in its "
            "tokenizer_config.json.",
        )
    vocabulary = {token: index for index, token in enumerate(tokens)}
    model = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "vocab": vocabulary,
        "max_input_chars_per_word": 100,
    }
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "lowercase": _lowercases(files, tokens),
        "handle_chinese_chars": files.tokenizer_config.get("tokenize_chinese_chars", True),
        "strip_accents": files.tokenizer_config.get("strip_accents"),
    }
    decoder = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    spec = specs.new_spec(model, normalizer, {"type": "BertPreTokenizer"}, decoder)
    if "[CLS]" in vocabulary and "[SEP]" in vocabulary:
        ends = {"cls": ["[CLS]", vocabulary["[CLS]"]], "sep": ["[SEP]", vocabulary["[SEP]"]]}
        spec["post_processor"] = {"type": "BertProcessing", **ends}
    return spec


def _lowercases(files: TokenizerFiles, tokens: list[str]) -> bool:
    """Whether the model is uncased: as its config says, else as its tokens suggest."""
    configured = files.tokenizer_config.get("do_lower_case")
    if configured is not None:
        return bool(configured)
    uncased = not any(token.isascii() and token != token.lower() for token in tokens if token[:1] not in "[<")
    events.info(
        f"Tokenizer {files.name} is taken as {'uncased' if uncased else 'cased'}, as its tokens have "
        f"{'no ' if uncased else ''}capitals. Set do_lower_case in a tokenizer_config.json beside it to choose."
    )
    return uncased
