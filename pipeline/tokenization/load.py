"""Makes the `Tokenizer` from what the launcher prepared."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pipeline.tokenization.backends import BACKENDS
from pipeline.tokenization.engine.checked import CheckedGigatoken
from pipeline.tokenizer import Tokenizer, TokenizerInfo


def load_tokenizer(model: bytes, info: TokenizerInfo, parses: bool) -> Tokenizer:
    """The tokenizer of `PreparedTokenizer.model`. If it `parses`, a special token's literal in text gives its id."""
    tokenizer = BACKENDS[info.library].load(model, info, parses)
    return CheckedGigatoken(tokenizer, model, info) if info.engine else tokenizer


_lock = threading.Lock()
_active_runs = 0
_saved_limits = ExitStack()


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
