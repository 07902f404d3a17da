"""Reads `vocab.json` with `merges.txt`: a byte-level BPE, whose class says how text is split into words."""

import re
from typing import NamedTuple

from pipeline.common.errors import SettingsError, quote
from pipeline.tokenization import specs
from pipeline.tokenization.tokenizer_files import KINDS_OF_FILE, LIKE_GPT2, USE_JSON, TokenizerFiles, tokenizer_class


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
# GPT-2's rule ends a word between punctuation and a letter or a line break, so its training cannot make such merges.
_MERGE_ACROSS_GPT2_WORDS = re.compile(r"[(._] [a-z]+|[).;] Ċ")


def to_spec(files: TokenizerFiles, vocabulary: dict[str, int]) -> specs.Spec:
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
