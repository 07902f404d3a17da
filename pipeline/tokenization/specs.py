"""Builds, reads and edits a spec: the content of a `tokenizer.json`, as plain data.

It is edited as data so that the library's version does not matter, and the saved copy loads wherever the original did.
A spec's bytes are hashed into fingerprints, so the order of its keys has to stay as it is.
"""

import json
from typing import Any

from pipeline.tokenization.tokenizer import Slot, Template
from pipeline.tokenization.tokenizer_files import TokenizerFiles

Spec = dict[str, Any]

# In a byte-level vocabulary, printable bytes stand for themselves, and the others take the code points from 256 up.
_UNPRINTABLE_BYTES = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
BYTE_STAND_INS = {byte: chr(256 + index) for index, byte in enumerate(_UNPRINTABLE_BYTES)}
_UTF8_BYTES = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]


def new_spec(model: Spec, normalizer: Spec | None, pre_tokenizer: Spec, decoder: Spec) -> Spec:
    """A spec with no added tokens and no post-processor."""
    components = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "post_processor": None, "decoder": decoder}
    return {"version": "1.0", "truncation": None, "padding": None, "added_tokens": [], **components, "model": model}


def byte_level(add_prefix_space: bool = False, use_regex: bool = True) -> Spec:
    """The pre-tokenizer or decoder that spells bytes as characters. With `use_regex`, it splits text as GPT-2 does."""
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def split_then_byte_level(pattern: str, add_prefix_space: bool = False) -> Spec:
    """The pre-tokenizer that splits text into the matches of `pattern`, and spells their bytes as characters."""
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, byte_level(add_prefix_space, use_regex=False)]}


def added_token(token_id: int, content: str, **flags: Any) -> Spec:
    """An entry of a spec's `added_tokens`."""
    entry = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"id": token_id, "content": content, **{flag: bool(flags.get(flag)) for flag in entry}}


def remove_padding_and_truncation(spec: Spec) -> dict[str, str]:
    """Turns both off, and returns the sides on which they worked, as settings of a tokenizer_config.json."""
    sides = {}
    for key in ("truncation", "padding"):
        if spec.get(key):
            sides[f"{key}_side"] = spec[key].get("direction", "Right").lower()
        spec[key] = None
    return sides


def post_processor(template: Template, tokens: dict[int, str]) -> Spec:
    """The post-processor that applies a template. `tokens` has the literals of its ids."""

    def pieces(slots: tuple[Slot, ...]) -> list[Spec]:
        texts = iter("AB")
        return [
            {"Sequence": {"id": next(texts), "type_id": segment_id}}
            if token is None
            else {"SpecialToken": {"id": tokens[token], "type_id": segment_id}}
            for token, segment_id in slots
        ]

    used = {slot.token: tokens[slot.token] for slot in template.pair if slot.token is not None}
    return {
        "type": "TemplateProcessing",
        "single": pieces(template.single),
        "pair": pieces(template.pair),
        "special_tokens": {text: {"id": text, "ids": [token], "tokens": [text]} for token, text in used.items()},
    }


def added_ids(spec: Spec, ids: dict[str, int], special: bool) -> dict[str, int]:
    """The ids of the spec's special added tokens, or of its ordinary ones."""
    entries = spec["added_tokens"]
    return {entry["content"]: ids[entry["content"]] for entry in entries if bool(entry["special"]) == special}


def declared_tokens(files: TokenizerFiles) -> list[Spec]:
    """Added tokens that only the files beside the tokenizer may know of."""
    by_id = {token_id: {"content": content} for content, token_id in files.json_object("added_tokens.json").items()}
    decoder = files.tokenizer_config.get("added_tokens_decoder") or {}
    by_id |= {int(token_id): entry for token_id, entry in decoder.items()}
    return [added_token(token_id, **by_id[token_id]) for token_id in sorted(by_id)]


def add_declared_tokens(spec: Spec, files: TokenizerFiles) -> None:
    """Gives the spec those of `declared_tokens` that it lacks."""
    vocabulary = model_vocabulary(spec)
    known = {entry["content"] for entry in spec["added_tokens"]}
    next_id = max([*vocabulary.values(), *(entry["id"] for entry in spec["added_tokens"])], default=-1) + 1
    for entry in declared_tokens(files):
        # One whose id does not fit belongs to another tokenizer in the same folder.
        if entry["content"] not in known and entry["id"] == vocabulary.get(entry["content"], next_id):
            spec["added_tokens"].append(entry)
            next_id = max(next_id, entry["id"] + 1)


def model_vocabulary(spec: Spec) -> dict[str, int]:
    """The ids of the model's own tokens, without the added ones."""
    vocabulary = spec["model"]["vocab"]
    return vocabulary if isinstance(vocabulary, dict) else {piece[0]: index for index, piece in enumerate(vocabulary)}


def model_kind(spec: Spec) -> str:
    """The model's algorithm. Old files do not name it, but their keys tell."""
    model = spec["model"]
    telling = {"merges": "BPE", "unk_id": "Unigram", "max_input_chars_per_word": "WordPiece"}
    return model.get("type") or next((kind for key, kind in telling.items() if key in model), "WordLevel")


def merge_pairs(spec: Spec) -> list[list[str]]:
    """A BPE model's merges, in whichever of the two forms the file has them."""
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in spec["model"].get("merges") or ()]


def missing_bytes(spec: Spec) -> tuple[int, ...]:
    """Bytes of UTF-8 that a byte-level vocabulary lacks. They vanish without an unknown token."""
    model = spec["model"]
    before_model = json.dumps([spec.get("normalizer"), spec.get("pre_tokenizer")])
    if model.get("unk_token") or not (model.get("byte_level") or '"ByteLevel"' in before_model):
        return ()
    vocabulary = model_vocabulary(spec)
    return tuple(byte for byte in _UTF8_BYTES if BYTE_STAND_INS.get(byte, chr(byte)) not in vocabulary)


def with_tokens_renamed(spec: Spec, names: dict[str, str]) -> Spec:
    """A copy of the spec with the same ids under other names.

    `encode_special_tokens` alone would not keep a literal `<pad>` from its id, where that is also a piece of the model.
    """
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
