"""Tells apart the tokenizer files that are JSON, by their content."""

import codecs
import re

import orjson

from pipeline.common.errors import FETCH_AGAIN, SettingsError
from pipeline.config import Config
from pipeline.tokenization import specs
from pipeline.tokenization.formats import tekken, vocab_merges
from pipeline.tokenization.tokenizer_files import KINDS_OF_FILE, LIKE_BERT, LIKE_GPT2, TokenizerFiles, class_family

_CONFIG_KEYS = {"model_type", "architectures", "vocab_size", "tokenizer_class", "model_max_length"}
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def recognises(files: TokenizerFiles) -> bool:
    return files.main_name.lower() != "vocab.txt" and bool(re.match(rb"(\xef\xbb\xbf)?\s*\{", files.main))


def read(files: TokenizerFiles, config: Config) -> specs.Spec:
    try:
        data: specs.Spec = orjson.loads(files.main.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise SettingsError(f"tokenizer {files.name} is corrupt or cut off: {error}", FETCH_AGAIN) from error
    if isinstance(data.get("model"), dict) and isinstance(data["model"].get("vocab"), dict | list):
        _follow_config(data, files)
        return data
    if tekken.is_tekken(data):
        return tekken.to_spec(files, data)
    if data and all(type(value) is int for value in data.values()) and "vocab_size" not in data:
        return vocab_merges.to_spec(files, data)
    if _CONFIG_KEYS & data.keys():
        what = "a model's or tokenizer's configuration, with no vocabulary"
    else:
        what = "JSON, but not a tokenizer"
    raise SettingsError(f"tokenizer {files.name} is {what}", KINDS_OF_FILE)


def _follow_config(spec: specs.Spec, files: TokenizerFiles) -> None:
    """Changes what tokenizer_config.json overrules in transformers, and so in the training of the model."""
    family = class_family(files)
    normalizer = spec.get("normalizer") or {}
    pre_tokenizer = spec.get("pre_tokenizer") or {}
    if family in LIKE_BERT and normalizer.get("type") == "BertNormalizer":
        step = normalizer
        keys = _BERT_SETTINGS
    elif family in LIKE_GPT2 and pre_tokenizer.get("type") == "ByteLevel":
        step = pre_tokenizer
        keys = {"add_prefix_space": "add_prefix_space"}
    else:
        return
    for in_config, in_spec in keys.items():
        if isinstance(files.tokenizer_config.get(in_config), bool):
            step[in_spec] = files.tokenizer_config[in_config]
