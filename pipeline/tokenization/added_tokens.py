"""--add_tokens: gives domain tokens ids of their own."""

import json
import re
from collections.abc import Sequence

from pipeline.common.errors import DatasetWarning, SettingsError, plural, quote
from pipeline.config.paths import listed
from pipeline.tokenization import specs
from pipeline.tokenization.special_tokens import SENTINEL
from pipeline.tokenization.tokenizer import Tokenizer

_UNUSED = re.compile(r"\[unused\d+\]")
_PROBES_PER_TOKEN = 5


def requested_tokens(given: Sequence[str]) -> list[str]:
    """The tokens of --add_tokens, each once."""
    return list(dict.fromkeys(listed("add_tokens", "tokens", given)))


def add_tokens(
    spec: specs.Spec, ids: dict[str, int], tokens: list[str], reuse_unused: bool, placed: set[object]
) -> None:
    """Adds tokens to `spec`, and to `ids`, its whole vocabulary. New ones among `placed` become special tokens."""
    vocabulary = spec["model"]["vocab"]
    entries = {entry["content"]: entry for entry in spec["added_tokens"]}
    new = [token for token in tokens if token not in ids]
    if reuse_unused:
        slots = sorted((name for name in vocabulary if _is_free_slot(name, entries, tokens)), key=ids.__getitem__)
        check_unused_slots(len(slots), new)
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


def check_unused_slots(slots: int, new: list[str]) -> None:
    """Refuses --reuse_unused_tokens if there are fewer [unusedN] slots than new tokens."""
    if slots < len(new):
        raise SettingsError(
            f"--reuse_unused_tokens: the tokenizer has {plural(slots, '[unusedN] slot')} "
            f"for {plural(len(new), 'new token')}, such as {quote(new[-1])}",
            "Add fewer; or leave the flag out, resize the model's embedding, and pass --model_vocab_size.",
        )


def longer_text_warnings(before: Tokenizer, after: Tokenizer, tokens: Sequence[str]) -> list[DatasetWarning]:
    """A warning if some ordinary text takes more ids with the added tokens than without them."""
    words = "\n".join(before.vocabulary().values()).replace("Ġ", " ").replace("▁", " ")
    examples = {}
    for token in tokens:
        texts = [f"a {token}", f"a {token} a", f"a {token}.", *_words_with(token, words)]
        old_lengths = before.encode(texts).lengths.tolist()
        new_lengths = after.encode(texts).lengths.tolist()
        for text, old, new in zip(texts, old_lengths, new_lengths, strict=True):
            # Text that had an unknown token was short only because it was lost.
            if new > old and token.strip().lower() in before.decode(before.encode([text])[0].tolist()).lower():
                examples[token] = f"with {quote(token)}, {quote(text)} takes {new} tokens instead of {old}"
                break
    if not examples:
        return []
    first, *others = examples
    more = f" So do {', '.join(map(quote, others[:5]))}{', …' if others[5:] else '.'}" if others else ""
    message = (
        f"An added token makes ordinary text longer: {examples[first]}.{more} "
        "Leave such a token out of --add_tokens, unless the model needs it."
    )
    return [DatasetWarning(message)]


def _words_with(token: str, words: str) -> list[str]:
    """Texts for the first few lines of `words` that hold the token."""
    texts: list[str] = []
    at = words.find(token)
    while at >= 0 and len(texts) < _PROBES_PER_TOKEN:
        end = words.find("\n", at + len(token))
        end = len(words) if end < 0 else end
        word = words[words.rfind("\n", 0, at) + 1 : end]
        texts.append(f"a{word}" if word.startswith(" ") else word)
        at = words.find(token, end)
    return texts
