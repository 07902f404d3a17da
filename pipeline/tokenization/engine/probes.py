"""Tries gigatoken on made-up texts before the run, since it passes over the parts of a spec that it does not know."""

from pipeline.errors import EngineMismatch, SettingsError
from pipeline.tokenization.engine.bounded import LEAVE_OUT
from pipeline.tokenization.engine.checked import CheckedGigatoken
from pipeline.tokenizer import TokenizerInfo

# Texts on which the usual rules for normalising and splitting differ.
_TEXTS = (
    "",
    " ",
    "a",
    "  Two spaces first, and three last.   ",
    "I'LL pay $2,019.50, and they'd've paid 1234567890 in 2024; it's camelCase or HTTPServer's.",
    "def f(x):\r\n\n\n    return self._name == a/b  # ...\n\t\tpass\n\n",
    "Café ﬁles ½ ²: Straße, İstanbul, Москва, ελληνικά, العربية ١٢٣, हिन्दी, ไทย, 東京です。한국어",
    "\x00\x04\x1f\x7f\x85\xa0\u200b\u2028\u3000\ufeff ▁ 🙂👍🏽",
)
_VOCABULARY_TOKENS = 2000


def check_on_probes(tokenizer: CheckedGigatoken, info: TokenizerInfo, tokens: dict[int, str]) -> None:
    """Refuses a tokenizer that gigatoken cannot load, or runs in another way than its own library."""
    ids = sorted(tokens)
    from_vocabulary = tokenizer.decode(ids[:: len(ids) // _VOCABULARY_TOKENS + 1])
    literals = [f"{token}a {token} b{token}{token}\n {token}" for token in info.special_tokens | info.added]
    try:
        tokenizer.compare([*_TEXTS, from_vocabulary, *literals])
        for special in info.special_tokens.values():
            tokenizer.compare_parts([special, "a ", special, " b", special, special, "\n ", special])
    except EngineMismatch as mismatch:
        raise SettingsError(
            f"gigatoken does not run tokenizer {info.name} correctly: on a test text, {mismatch.problems[0].what}",
            LEAVE_OUT,
        ) from mismatch
