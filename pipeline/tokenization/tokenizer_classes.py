"""What transformers' tokenizer classes assume where a tokenizer's files are silent."""

from pipeline.tokenization.files import TokenizerFiles

_END_OF_TEXT = "<|endoftext|>"
_BERT = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_QWEN = {"eos": _END_OF_TEXT, "unk": _END_OF_TEXT, "pad": _END_OF_TEXT}
_ROBERTA = _LLAMA | {"sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}

# The special tokens that a class has by default.
DEFAULT_TOKENS: dict[str, dict[str, str]] = {
    "PreTrainedTokenizer": {},
    "TokenizersBackend": {},
    "SentencePieceBackend": {},
    "BertTokenizer": _BERT,
    "GPT2Tokenizer": {"bos": _END_OF_TEXT, "eos": _END_OF_TEXT, "unk": _END_OF_TEXT},
    "GemmaTokenizer": {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"},
    "LlamaTokenizer": _LLAMA,
    "Qwen2Tokenizer": _QWEN,
    "Qwen3_5Tokenizer": _QWEN,
    "RobertaTokenizer": _ROBERTA,
    "T5Tokenizer": {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
}


def tokenizer_class(files: TokenizerFiles) -> str | None:
    """The class that the configs name, without its suffix "Fast"."""
    name = files.tokenizer_config.get("tokenizer_class") or files.model_config.get("tokenizer_class")
    return name.removesuffix("Fast") if isinstance(name, str) else None
