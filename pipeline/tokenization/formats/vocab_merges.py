"""Reads `vocab.json` with `merges.txt`: a byte-level BPE."""

from pipeline.errors import SettingsError
from pipeline.tokenization import specs
from pipeline.tokenization.files import KINDS_OF_FILE, TokenizerFiles


def to_spec(files: TokenizerFiles, vocabulary: dict[str, int]) -> specs.Spec:
    merges = files.companions.get("merges.txt") or files.companions.get("vocab.bpe")
    if merges is None:
        raise SettingsError(f"tokenizer {files.name} is a vocabulary with no merges.txt beside it", KINDS_OF_FILE)
    if "Ġ" not in vocabulary or "a</w>" in vocabulary:
        raise SettingsError(
            f"tokenizer {files.name} is not byte-level BPE, and its files do not say how it splits text",
            "Save it as a tokenizer.json with the library that made it.",
        )
    lines = merges.decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")
    pairs = [line for line in lines if line and not line.startswith("#version")]
    byte_level = specs.byte_level(add_prefix_space=bool(files.tokenizer_config.get("add_prefix_space")))
    return specs.new_spec({"type": "BPE", "vocab": vocabulary, "merges": pairs}, None, byte_level, byte_level)
