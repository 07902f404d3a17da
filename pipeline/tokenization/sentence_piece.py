"""The `Tokenizer` for a SentencePiece `.model`."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import sentencepiece

from pipeline.batches.ragged import Array, Ragged


class SentencePieceTokenizer:
    """`literals` are the control tokens by id. Some, such as T5's sentinels, lie past the model's own pieces."""

    def __init__(self, model: bytes, literals: dict[int, str], parses: bool) -> None:
        self._processor: Any = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._literals = literals
        # The library matches user-defined pieces itself, and control pieces never.
        self._parsed = {text: token_id for token_id, text in literals.items() if parses and self._is_control(token_id)}
        self._splitter = re.compile(f"({'|'.join(map(re.escape, sorted(self._parsed, key=len, reverse=True)))})")

    def _is_control(self, token_id: int) -> bool:
        processor = self._processor
        return bool(token_id >= len(processor) or processor.is_control(token_id) or processor.is_unknown(token_id))

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        if self._parsed and any(map(self._splitter.search, texts)):
            split = ([self._parsed.get(part, part) for part in self._splitter.split(text)] for text in texts)
            return Ragged.of([self.encode_parts(parts) for parts in split], dtype)
        ids = self._processor.encode(list(texts), out_type="numpy", num_threads=1) if texts else []
        return Ragged.of(ids, dtype)

    def encode_parts(self, parts: Sequence[str | int]) -> Array:
        ids = (self._processor.encode(part) if isinstance(part, str) else [part] for part in parts)
        return np.fromiter(itertools.chain.from_iterable(ids), np.uint32)

    def decode(self, ids: Sequence[int]) -> str:
        runs = itertools.groupby(ids, lambda token_id: token_id in self._literals or token_id >= len(self._processor))
        return "".join(
            "".join(self._literals.get(token_id, "") for token_id in run)
            if outside
            else self._processor.decode(list(run))
            for outside, run in runs
        )

    def vocabulary(self) -> dict[int, str]:
        return dict(enumerate(self._processor.id_to_piece(list(range(len(self._processor)))))) | self._literals
