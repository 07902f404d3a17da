"""Makes the `Tokenizer` from what the launcher prepared."""

import importlib.metadata
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pipeline.tokenization import huggingface, sentence_piece
from pipeline.tokenization.engine import CheckedGigatoken
from pipeline.tokenization.no_tokenizer import Utf8Bytes
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo

# The first that recognises a file opens it.
BACKENDS = {backend.name: backend for backend in (sentence_piece.BACKEND, huggingface.BACKEND)}

LARGE_RUN_TOKENS = 20_000_000  # which take tokenizers 0.23 about 20 seconds on one core

_lock = threading.Lock()
_active_runs = 0
_saved_limits = ExitStack()


def load_tokenizer(model: bytes, info: TokenizerInfo, parses: bool) -> Tokenizer:
    """The tokenizer of `PreparedTokenizer.model`. If it `parses`, a special token's literal in text gives its id."""
    if info.is_stand_in:
        return Utf8Bytes()
    tokenizer = BACKENDS[info.library].load(model, info, parses)
    return CheckedGigatoken(tokenizer, model, info) if info.engine else tokenizer


@contextmanager
def thread_limit_restored() -> Iterator[None]:
    """Gives the caller its thread limits back when the last of the runs in this process ends.

    Loading a tokenizer may limit its library to one thread, and that limit is the whole process's.
    """
    global _active_runs
    with _lock:
        if _active_runs == 0:
            for backend in BACKENDS.values():
                _saved_limits.enter_context(backend.thread_limit_restored())
        _active_runs += 1
    try:
        yield
    finally:
        with _lock:
            _active_runs -= 1
            if _active_runs == 0:
                _saved_limits.close()


def speed_advice(info: TokenizerInfo, tokens: float) -> str | None:
    """How to encode faster, for a run of about `tokens` tokens. None if the run is small, or is fast already."""
    if tokens < LARGE_RUN_TOKENS or info.engine or info.library != "tokenizers":
        return None
    version = importlib.metadata.version("tokenizers")
    if not version.startswith("0."):
        return None
    advice = (
        f"This run uses tokenizers {version}, and 1.x gives the same ids several times as fast. "
        'To get it, run pip install "tokenizers>=1,<2" in an environment without transformers, which needs the old one.'
    )
    if info.kind == "BPE" and not info.missing_bytes:
        advice += (
            ' Or, for most BPE tokenizers, run pip install ".[gigatoken]" in the checkout, '
            "and pass --tokenizer_engine gigatoken."
        )
    return advice
