"""Turns a vocabulary in tiktoken's form, tokens as bytes in order of priority, into a byte-level BPE spec.

tiktoken keeps a word that is a token whole. Otherwise it joins, again and again, the two neighbours that make the token
of lowest rank. A BPE model does the same if it ignores merges for whole words, and has every way to make each token of
two others as a merge, in the order of the ranks.
"""

from collections.abc import Mapping

from pipeline.tokenization import specs
from pipeline.tokenization.tokenizer import TEXT, Slot, Template
from pipeline.tokenization.tokenizer_files import TokenizerFiles


def to_spec(
    files: TokenizerFiles,
    ids: Mapping[bytes, int],
    pattern: str,
    special: Mapping[str, int],
    begin_token: str | None = None,
    normalization: str | None = None,
) -> specs.Spec:
    """The spec for tokens whose `ids` rise with their ranks, and for text that `pattern` splits into words."""
    vocabulary = {token.decode("latin-1").translate(specs.BYTE_STAND_INS): ids[token] for token in ids}
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(vocabulary, key=vocabulary.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    # In the model too, or the library would number the special tokens by itself.
    vocabulary |= special
    if len(set(vocabulary.values())) != len(ids) + len(special):
        raise ValueError("two tokens have the same text or the same id")
    spec = specs.new_spec(
        model={"type": "BPE", "ignore_merges": True, "vocab": vocabulary, "merges": merges},
        normalizer={"type": normalization} if normalization else None,
        pre_tokenizer=specs.split_then_byte_level(pattern),
        decoder=specs.byte_level(),
    )
    spec["added_tokens"] = [specs.added_token(special[literal], literal, special=True) for literal in special]
    if begin_token is not None and begin_token in special and files.tokenizer_config.get("add_bos_token", True):
        single = (Slot(special[begin_token]), TEXT)
        spec["post_processor"] = specs.post_processor(Template(single, single * 2), {special[begin_token]: begin_token})
    return spec
