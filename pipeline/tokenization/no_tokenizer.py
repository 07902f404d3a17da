"""What stands in for the tokenizer in a job that needs none. Its ids are the bytes of UTF-8, so stages count bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.tokenization.tokenizer import TokenizerInfo

NO_TOKENIZER = TokenizerInfo(name="", kind="bytes", library="", digest="", vocab_size=256, roles={}, special_tokens={})


class Utf8Bytes:
    """The `Tokenizer` of `NO_TOKENIZER`."""

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        encoded = list(map(str.encode, texts))
        values = np.frombuffer(b"".join(encoded), np.uint8)
        return Ragged(values.astype(dtype, copy=False), offsets_of(list(map(len, encoded))))

    def encode_mixed(self, items: Sequence[str | int]) -> Array:
        return self.encode([item if isinstance(item, str) else chr(item) for item in items]).values

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(ids).decode("utf-8", "replace")

    def vocabulary(self) -> dict[int, str]:
        return {}
