"""A `tokenizer.json` as plain data, which we call its spec. It is edited as data, so that the library's version
does not matter, and the saved copy loads wherever the original did."""

import json
from typing import Any

import orjson

from pipeline import events
from pipeline.errors import FETCH_AGAIN, SettingsError
from pipeline.tokenization.locate import TokenizerFiles

Spec = dict[str, Any]

KINDS_OF_FILE = "Give a tokenizer.json, a SentencePiece .model, vocab.json with merges.txt, vocab.txt, or their folder."


def read_spec(files: TokenizerFiles) -> Spec:
    content = files.main.removeprefix(b"\xef\xbb\xbf")
    spec = (
        _from_json(files, content) if files.main_name.lower() != "vocab.txt" and content.lstrip()[:1] == b"{" else None
    )
    if spec is None and files.main_name.lower().endswith(".txt"):
        spec = _wordpiece(files, content)
    if spec is None:
        raise SettingsError(f"tokenizer {files.name} is neither JSON nor a SentencePiece model", KINDS_OF_FILE)
    spec["added_tokens"] = spec.get("added_tokens") or []
    spec["truncation"] = spec["padding"] = None
    if spec["model"].get("dropout"):
        spec["model"]["dropout"] = None
    _add_declared_tokens(spec, files)
    return spec


def _from_json(files: TokenizerFiles, content: bytes) -> Spec:
    try:
        data: Spec = orjson.loads(content)
    except orjson.JSONDecodeError as error:
        raise SettingsError(f"tokenizer {files.name} is corrupt or cut off: {error}", FETCH_AGAIN) from error
    if isinstance(data.get("model"), dict) and isinstance(data["model"].get("vocab"), dict | list):
        return data
    if data and all(type(value) is int for value in data.values()) and "vocab_size" not in data:
        return _byte_level_bpe(files, data)
    is_config = {"model_type", "architectures", "vocab_size", "tokenizer_class", "model_max_length"} & set(data)
    what = "a model's or tokenizer's configuration, with no vocabulary" if is_config else "JSON, but not a tokenizer"
    raise SettingsError(f"tokenizer {files.name} is {what}", KINDS_OF_FILE)


def _skeleton(model: Spec, normalizer: Spec | None, pre_tokenizer: Spec, decoder: Spec) -> Spec:
    parts = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "post_processor": None, "decoder": decoder}
    return {"version": "1.0", "truncation": None, "padding": None, "added_tokens": [], **parts, "model": model}


def _byte_level_bpe(files: TokenizerFiles, vocabulary: dict[str, int]) -> Spec:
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
    prefix_space = bool(files.settings("tokenizer_config.json").get("add_prefix_space"))
    byte_level = {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": True, "use_regex": True}
    return _skeleton({"type": "BPE", "vocab": vocabulary, "merges": pairs}, None, byte_level, byte_level)


def _wordpiece(files: TokenizerFiles, content: bytes) -> Spec:
    tokens = content.decode("utf-8", "replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
    if "[UNK]" not in tokens:
        raise SettingsError(f"tokenizer {files.name} is not BERT's vocab.txt: no line is [UNK]", KINDS_OF_FILE)
    settings = files.settings("tokenizer_config.json")
    lowercase = settings.get("do_lower_case")
    if lowercase is None:
        lowercase = not any(token.isascii() and token != token.lower() for token in tokens if token[:1] not in "[<")
        events.info(
            f"Tokenizer {files.name} is taken as {'uncased' if lowercase else 'cased'}, as its tokens have "
            f"{'no ' if lowercase else ''}capitals. Set do_lower_case in a tokenizer_config.json beside it to choose."
        )
    vocabulary = {token: index for index, token in enumerate(tokens)}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": vocabulary}
    normalizer = {"type": "BertNormalizer", "clean_text": True, "lowercase": lowercase}
    normalizer["handle_chinese_chars"] = settings.get("tokenize_chinese_chars", True)
    normalizer["strip_accents"] = settings.get("strip_accents")
    decoder = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    spec = _skeleton(model | {"max_input_chars_per_word": 100}, normalizer, {"type": "BertPreTokenizer"}, decoder)
    if "[CLS]" in vocabulary and "[SEP]" in vocabulary:
        ends = {"cls": ["[CLS]", vocabulary["[CLS]"]], "sep": ["[SEP]", vocabulary["[SEP]"]]}
        spec["post_processor"] = {"type": "BertProcessing", **ends}
    return spec


def added_token(token_id: int, content: str, **flags: Any) -> Spec:
    entry = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"id": token_id, "content": content, **{flag: bool(flags.get(flag)) for flag in entry}}


def declared_tokens(files: TokenizerFiles) -> list[Spec]:
    """Added tokens that only the files beside the tokenizer may know of."""
    by_id = {token_id: {"content": content} for content, token_id in files.settings("added_tokens.json").items()}
    decoder = files.settings("tokenizer_config.json").get("added_tokens_decoder") or {}
    by_id |= {int(token_id): entry for token_id, entry in decoder.items()}
    return [added_token(token_id, **by_id[token_id]) for token_id in sorted(by_id)]


def _add_declared_tokens(spec: Spec, files: TokenizerFiles) -> None:
    vocabulary = model_vocabulary(spec)
    known = {entry["content"] for entry in spec["added_tokens"]}
    next_id = max([*vocabulary.values(), *(entry["id"] for entry in spec["added_tokens"])], default=-1) + 1
    for entry in declared_tokens(files):
        # One whose id does not fit belongs to another tokenizer in the same folder.
        if entry["content"] not in known and entry["id"] == vocabulary.get(entry["content"], next_id):
            spec["added_tokens"].append(entry)
            next_id = max(next_id, entry["id"] + 1)


def model_vocabulary(spec: Spec) -> dict[str, int]:
    vocabulary = spec["model"]["vocab"]
    return vocabulary if isinstance(vocabulary, dict) else {piece[0]: index for index, piece in enumerate(vocabulary)}


def model_kind(spec: Spec) -> str:
    """Old files do not name it."""
    model = spec["model"]
    telling = {"merges": "BPE", "unk_id": "Unigram", "max_input_chars_per_word": "WordPiece"}
    return model.get("type") or next((kind for key, kind in telling.items() if key in model), "WordLevel")


def merge_pairs(spec: Spec) -> list[list[str]]:
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in spec["model"].get("merges") or ()]


def missing_bytes(spec: Spec) -> tuple[int, ...]:
    """Bytes of UTF-8 that a byte-level vocabulary lacks. They vanish without an unknown token."""
    model, before_model = spec["model"], json.dumps([spec.get("normalizer"), spec.get("pre_tokenizer")])
    if model.get("unk_token") or not (model.get("byte_level") or '"ByteLevel"' in before_model):
        return ()
    # Printable bytes stand for themselves, and the others take the code points from 256 up.
    unprintable = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    stand_ins = {byte: chr(256 + index) for index, byte in enumerate(unprintable)}
    vocabulary = model_vocabulary(spec)
    return tuple(byte for byte in range(0xF5) if stand_ins.get(byte, chr(byte)) not in vocabulary and byte >> 1 != 0x60)


def with_tokens_renamed(spec: Spec, names: dict[str, str]) -> Spec:
    """The same ids under other names. `encode_special_tokens` alone would not keep a literal `<pad>` from its id,
    where that is also a piece of the model."""
    model = dict(spec["model"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(token, token): token_id for token, token_id in model["vocab"].items()}
    else:
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        model["merges"] = [pair for pair in merge_pairs(spec) if names.keys().isdisjoint((*pair, "".join(pair)))]
    added = [entry | {"content": names.get(entry["content"], entry["content"])} for entry in spec["added_tokens"]]
    rest = {key: value for key, value in spec.items() if key != "role_to_token"}
    return rest | {"model": model, "added_tokens": added, "post_processor": None}
