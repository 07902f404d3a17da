"""gigatoken itself, with a limit on its memory.

gigatoken 0.10 caches every word that it sees, and can neither empty that cache nor tell its size. So the process's
memory is watched, and the library is loaded afresh once that has grown too much. Counting the text would not do:
random text adds over ten times its size to the cache, and ordinary text next to nothing.
"""

import threading
from typing import Any

from pipeline.batches.ragged import Array
from pipeline.errors import SettingsError, printable

MAX_GROWTH_BYTES = 100_000_000  # its table doubles: this allows one of 64 MB, which holds 1.5 million words
LEAVE_OUT = "Leave --tokenizer_engine out."
_TEXT_BYTES_BETWEEN_LOOKS = 1 << 19


class BoundedGigatoken:
    """Encodes with a spec, which is loaded on first use. Threads may share it, and take turns."""

    def __init__(self, spec: bytes, name: str) -> None:
        try:
            import gigatoken
            import psutil
        except ImportError as error:
            raise SettingsError(
                f"--tokenizer_engine gigatoken needs {error.name or 'gigatoken'}, which is not installed",
                'In the checkout, run: pip install ".[gigatoken]". A cluster\'s workers need it too.',
            ) from error
        self._from_json = gigatoken.Tokenizer.from_json
        self._process = psutil.Process()
        self._spec = spec
        self._name = name
        self._lock = threading.Lock()
        self._tokenizer: Any = None
        self._least_memory = 0  # since it was loaded
        self._text_bytes = 0  # since the last look at the memory

    def encode(self, texts: list[bytes]) -> list[Array]:
        """The ids of each UTF-8 text."""
        with self._lock:
            if self._tokenizer is None:
                self._load()
            # Not encode_batch, which is no faster and imports awkward: a fifth of a second in every process.
            ids = list(map(self._tokenizer.encode, texts))
            self._text_bytes += sum(map(len, texts))
            if self._text_bytes >= _TEXT_BYTES_BETWEEN_LOOKS:
                self._unload_if_grown()
        return ids

    def _load(self) -> None:
        try:
            self._tokenizer = self._from_json(self._spec)
        except Exception as error:  # it documents nothing narrower
            reason = printable(str(error).partition("\n")[0][:200])
            raise SettingsError(f"gigatoken cannot load tokenizer {self._name}: {reason}", LEAVE_OUT) from error
        self._least_memory = self._process.memory_info().rss

    def _unload_if_grown(self) -> None:
        self._text_bytes = 0
        memory = self._process.memory_info().rss
        self._least_memory = min(self._least_memory, memory)
        if memory - self._least_memory > MAX_GROWTH_BYTES:
            self._tokenizer = None
