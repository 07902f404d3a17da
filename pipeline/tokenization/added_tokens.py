"""--add_tokens: gives domain tokens ids of their own."""

import json
import re
from collections.abc import Sequence

from pipeline import storage
from pipeline.errors import SettingsError, plural, quote
from pipeline.tokenization import specs
from pipeline.tokenization.special_tokens import SENTINEL

_UNUSED = re.compile(r"\[unused\d+\]")


def requested_tokens(given: Sequence[str]) -> list[str]:
    """The tokens of --add_tokens. A single value may name a file: a token a line, or a JSON list."""
    tokens = list(given)
    if len(given) == 1 and (given[0].endswith((".txt", ".json")) or storage.is_file(given[0])):
        try:
            text = storage.read_bytes(given[0]).decode("utf-8-sig")
            tokens = json.loads(text) if given[0].endswith(".json") else [line.strip() for line in text.split("\n")]
            if not (isinstance(tokens, list) and any(tokens) and all(isinstance(token, str) for token in tokens)):
                raise ValueError("it lists no tokens")
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"--add_tokens {given[0]} cannot be read: {getattr(error, 'strerror', error)}",
                "Give the tokens themselves, a UTF-8 file with one a line, or a .json list.",
            ) from error
    return list(dict.fromkeys(filter(None, tokens)))


def add_tokens(
    spec: specs.Spec, ids: dict[str, int], tokens: list[str], reuse_unused: bool, placed: set[object]
) -> None:
    """Adds tokens to `spec`, and to `ids`, its whole vocabulary. New ones among `placed` become special tokens."""
    vocabulary = spec["model"]["vocab"]
    entries = {entry["content"]: entry for entry in spec["added_tokens"]}
    new = [token for token in tokens if token not in ids]
    if reuse_unused:
        slots = sorted((name for name in vocabulary if _is_free_slot(name, entries, tokens)), key=ids.__getitem__)
        if len(slots) < len(new):
            raise SettingsError(
                f"--reuse_unused_tokens: the tokenizer has {plural(len(slots), '[unusedN] slot')} "
                f"for {plural(len(new), 'new token')}, such as {quote(new[-1])}",
                "Add fewer; or leave the flag out, resize the model's embedding, and pass --model_vocab_size.",
            )
        for token, slot in zip(new, slots, strict=False):
            vocabulary[token] = ids[token] = vocabulary.pop(slot)
            del ids[slot]
    else:
        first = max(ids.values()) + 1
        has_gaps = first != len(ids)
        ids |= {token: first + index for index, token in enumerate(new)}
        if has_gaps and isinstance(vocabulary, dict):
            # The library numbers added tokens from the count of the others, unless the model holds them.
            vocabulary |= {token: ids[token] for token in (*entries, *new)}

    lowercases = re.search(r'"lowercase": true|"Lowercase"', json.dumps(spec.get("normalizer"))) is not None
    for token in tokens:
        if token in entries:
            entries[token]["special"] = False
        else:
            # Or "CT" would be found in "effect". Scripts without spaces have no word boundaries to go by.
            whole_word = token.isalpha() and not any("\u2e80" <= letter <= "\u9fff" for letter in token)
            special = token in placed or SENTINEL.fullmatch(token)
            flags = {"single_word": whole_word and not special, "normalized": lowercases, "special": special}
            spec["added_tokens"].append(specs.added_token(ids[token], token, **flags))


def _is_free_slot(name: object, entries: dict[str, specs.Spec], tokens: list[str]) -> bool:
    return isinstance(name, str) and bool(_UNUSED.fullmatch(name)) and name not in entries and name not in tokens
