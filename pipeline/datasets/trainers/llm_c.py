"""llm.c, which finds its shards by a glob, and wants a header of 256 int32 before the ids of each."""

import shlex
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pipeline.common.errors import DatasetWarning, SettingsError, size_text
from pipeline.datasets.containers.raw import RawContainer
from pipeline.datasets.manifest import Dataset, Split
from pipeline.datasets.trainers.base import copy_first, escaped_glob
from pipeline.datasets.trainers.whole_documents import WholeDocumentTrainer
from pipeline.tokenization.tokenizer import TokenizerInfo

_HEADER = struct.Struct("<3i1012x")  # magic, version, the number of ids
_MAX_SHARD_BYTES = 2**31 - 1  # its loader seeks with an int


class _Model(NamedTuple):
    """One of its two models, which read different headers."""

    script: str
    magic: int
    version: int
    vocab_size: int  # as its source has it


_MODELS = {
    "uint16": _Model("train_gpt2.py", 20240520, 1, 50_257),
    "uint32": _Model("train_llama3.py", 20240801, 7, 128_256),
}


class LlmC(WholeDocumentTrainer):
    """Writes GPT-2's header before uint16 ids, and Llama 3's before uint32 ids."""

    name = "llm.c"
    default_chunk_size = 1024
    header_bytes = _HEADER.size

    def header(self, tokenizer: TokenizerInfo, id_bytes: int) -> bytes:
        if _HEADER.size + id_bytes > _MAX_SHARD_BYTES:
            raise SettingsError(
                f"llm.c would misread a shard of {size_text(id_bytes)}: it can seek only in the first 2 GiB",
                "Leave out --files_per and --num_shards, and cut any document of that size with --document_delimiter.",
            )
        model = _model_for(tokenizer.vocab_size)
        return _HEADER.pack(
            model.magic, model.version, id_bytes // RawContainer.id_dtype(tokenizer.vocab_size).itemsize
        )

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        yield from super().warnings(tokenizer, splits)
        model = _model_for(tokenizer.vocab_size)
        if tokenizer.vocab_size > model.vocab_size:
            yield DatasetWarning(
                f"llm.c's model for these shards has {model.vocab_size:,} ids, and the tokenizer has "
                f"{tokenizer.vocab_size:,}. Raise vocab_size in its source before you train."
            )

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        model = _model_for(dataset.manifest.saved_tokenizer.vocab_size)
        length = dataset.manifest.settings["chunk_size"]
        globs = [shlex.quote(escaped_glob(dataset.folder, glob)) for glob in cls.globs_of(dataset)]
        flags = " ".join(
            f"{flag} {glob}" for flag, glob in zip(("--input_bin", "--input_val_bin"), globs, strict=False)
        )
        lines = [*copy_first(dataset), f"python {model.script} {flags} --sequence_length {length}"]
        if model is _MODELS["uint16"] and len(globs) == 2:  # the CUDA trainer always evaluates
            lines.append(f"./train_gpt2cu -i {globs[0]} -j {globs[1]} -t {length}")
        return lines


def _model_for(vocab_size: int) -> _Model:
    return _MODELS[RawContainer.id_dtype(vocab_size).name]
