"""Reads BERT's `vocab.txt`: a WordPiece token on each line."""

from pipeline.common import events
from pipeline.common.errors import SettingsError, quote
from pipeline.config import Config
from pipeline.tokenization import specs
from pipeline.tokenization.tokenizer_files import KINDS_OF_FILE, LIKE_BERT, USE_JSON, TokenizerFiles, tokenizer_class


def recognises(files: TokenizerFiles) -> bool:
    return files.main_name.lower().endswith(".txt")


def read(files: TokenizerFiles, config: Config) -> specs.Spec:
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
