"""Trains a SentencePiece model."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import sentencepiece

from pipeline.common.errors import DataError, SettingsError, quote

_OWN_TOKENS = ("<pad>", "</s>", "<unk>", "<s>")
_THREADS = 8  # fixed, because Unigram's sums, and so its model, depend on it


@dataclass(frozen=True)
class TrainingSettings:
    """The kind of model to train."""

    vocab_size: int
    model_type: str
    special_tokens: Sequence[str]
    sentinels: int
    normalize: bool
    seed: int

    def __post_init__(self) -> None:
        if odd := [token for token in self.special_tokens if re.search(r"\s|^<0x..>$|^.$", token)]:
            raise SettingsError(f"the special token {quote(odd[0])} would stand for ordinary text", "Use a <name>.")
        reserved = len(_OWN_TOKENS) + len(self.control_symbols) + 256
        if self.vocab_size <= reserved:
            raise SettingsError(
                f"--vocab_size {self.vocab_size} leaves no room beside the {reserved} bytes and special tokens",
                "Raise it.",
            )

    @property
    def control_symbols(self) -> list[str]:
        """The special tokens beside SentencePiece's own four."""
        named = [*self.special_tokens, *(f"<extra_id_{index}>" for index in range(self.sentinels))]
        return [token for token in dict.fromkeys(named) if token not in _OWN_TOKENS]


def train(texts: list[str], settings: TrainingSettings) -> bytes:
    """The content of a `.model` file trained on the texts."""
    model = io.BytesIO()
    sentencepiece.set_random_generator_seed(settings.seed % 2**31)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type=settings.model_type,
            vocab_size=settings.vocab_size,
            control_symbols=settings.control_symbols,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=3,
            byte_fallback=True,
            normalization_rule_name="nmt_nfkc" if settings.normalize else "identity",
            remove_extra_whitespaces=settings.normalize,
            add_dummy_prefix=settings.normalize,
            allow_whitespace_only_pieces=True,
            split_digits=True,
            max_sentence_length=1 << 16,
            num_threads=_THREADS,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if most := re.search(r"set it to a value <= (\d+)", str(error)):
            what = f"the corpus is too small for --vocab_size {settings.vocab_size}"
            raise DataError(what, f"Add text, or pass --vocab_size {most[1]} or less.") from error
        if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            what = f"--vocab_size {settings.vocab_size} is too small for the characters of this corpus"
            raise SettingsError(what, f"Pass --vocab_size {least[1]} or more.") from error
        raise DataError(f"SentencePiece cannot train on this corpus: {error}", "Check that it holds text.") from error
    return model.getvalue()
