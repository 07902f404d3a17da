"""nanoGPT, which maps train.bin and val.bin into memory as uint16, and draws samples at random places."""

import pickle
import shlex
from collections.abc import Iterator, Mapping

from pipeline.common.errors import DatasetWarning, SettingsError
from pipeline.config.rules import has_validation
from pipeline.config.sources import split_names
from pipeline.datasets.manifest import Dataset, Split
from pipeline.datasets.trainers.base import ShardNames, WrittenDataset, copy_first
from pipeline.datasets.trainers.whole_documents import WholeDocumentTrainer
from pipeline.tokenization.tokenizer import TokenizerInfo

_META_FILE = "meta.pkl"
_GPT2_VOCAB_SIZE = 50_257
_MAX_VOCAB_SIZE = 1 << 16


class NanoGptNames(ShardNames):
    """train.bin and val.bin. Any further split, validation_NAME, is val_NAME.bin."""

    hold_record_counts = False
    hold_dataset_name = False

    def globs(self) -> list[str]:
        return ["train.bin", "val.bin"]

    def _path(self, split: str, numbers: str) -> str:
        return "val.bin" if split == self.splits[1] else f"{split.replace('validation', 'val', 1)}.bin"


class NanoGpt(WholeDocumentTrainer):
    """Writes one shard for each split, and meta.pkl unless the vocabulary has GPT-2's size."""

    name = "nanogpt"
    shard_names = NanoGptNames
    max_shards = 1
    default_chunk_size = 1024
    default_validation_fraction = 0.01

    def refusals(self) -> Iterator[tuple[str, str]]:
        if self.config.files_per:
            yield "--files_per", "it reads one file for each split"
        if not has_validation(self.config):
            yield "--validation_fraction 0", "it does not start without val.bin"

    def check_tokenizer(self, tokenizer: TokenizerInfo) -> None:
        if tokenizer.vocab_size > _MAX_VOCAB_SIZE:
            raise SettingsError(
                f"--trainer nanogpt would misread a vocabulary of {tokenizer.vocab_size:,} ids: it reads them as "
                f"uint16, which holds {_MAX_VOCAB_SIZE:,}",
                "Use a smaller tokenizer. Or replace --trainer by --output_format raw --num_shards 1, and change the "
                "file names and np.uint16 in its get_batch.",
            )

    def check_shards(self, dataset: WrittenDataset) -> None:
        validation = split_names(self.config)[1]
        if not dataset.splits[validation].records:
            raise SettingsError(
                f"nanogpt does not start without val.bin, and the {validation} split got no document",
                f"Raise --validation_fraction, whose default here is {self.default_validation_fraction}, or give "
                "--validation_input. If the corpus is one long text, cut it into documents, as with "
                r"--document_delimiter '\n\n'.",
            )
        super().check_shards(dataset)

    def sidecar_names(self) -> list[str]:
        return [_META_FILE]

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        vocab_size = dataset.tokenizer.vocab_size
        if vocab_size == _GPT2_VOCAB_SIZE:  # its default, and sample.py decodes with GPT-2 only if there is no meta.pkl
            return {}
        return {_META_FILE: pickle.dumps({"vocab_size": vocab_size}, protocol=4)}

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        yield from super().warnings(tokenizer, splits)
        _, validation, *others = split_names(self.config)
        if others:
            yield DatasetWarning(f"nanoGPT evaluates only on val.bin, which is the split {validation}.")

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        block_size = dataset.manifest.settings["chunk_size"]
        # It joins --dataset to "data", which an absolute path replaces.
        return [
            *copy_first(dataset),
            f"python train.py --dataset={shlex.quote(dataset.folder)} --block_size={block_size}",
        ]
