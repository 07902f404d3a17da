"""Megatron-LM, which blends its shards by the weights in a JSON file."""

import shlex
from collections.abc import Iterable

from pipeline import storage
from pipeline.datasets.containers.megatron import MegatronContainer
from pipeline.datasets.manifest import Dataset, Shard
from pipeline.datasets.trainers.base import WrittenDataset, copy_first, json_file
from pipeline.datasets.trainers.whole_documents import WholeDocumentTrainer, require_one_separator
from pipeline.tokenization.tokenizer import TokenizerInfo

_SUFFIX = ".blend.json"


class Megatron(WholeDocumentTrainer):
    """Writes NAME.blend.json, for --per-split-data-args-path. Without weights, Megatron stops after one epoch."""

    name = "megatron"
    containers = (MegatronContainer,)
    max_shards = 32_766  # it numbers a blend's prefixes in an int16
    sidecar_suffixes = (_SUFFIX,)
    sidecars_hold_paths = True

    def check_tokenizer(self, tokenizer: TokenizerInfo) -> None:
        require_one_separator(self, tokenizer)

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        held_out = [shard for name, split in dataset.splits.items() if name != "train" for shard in split.shards]
        blends = {
            "train": self._blend(dataset, dataset.splits["train"].shards),
            "valid": self._blend(dataset, held_out) or None,
            "test": None,
        }
        return {self.config.name + _SUFFIX: json_file(blends)}

    def _blend(self, dataset: WrittenDataset, shards: Iterable[Shard]) -> list[str]:
        """Each shard's weight, which is its number of tokens, and its prefix."""
        blend = []
        for shard in shards:
            prefix = storage.join(dataset.folder, shard.path.removesuffix(".bin"))
            blend += [str(self.tokens_in(shard, dataset.tokenizer)), prefix]
        return blend

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        manifest = dataset.manifest
        tokenizer = manifest.saved_tokenizer
        blend = shlex.quote(dataset.path(manifest.name + _SUFFIX))
        flags = f"--per-split-data-args-path {blend} --seq-length {manifest.settings['chunk_size']}"
        if len(cls.globs_of(dataset)) == 1:
            flags += " --eval-iters 0"
        return [
            *copy_first(dataset),
            "# Add these to the flags of pretrain_gpt.py, in place of --data-path and --split.",
            f"{flags} \\",
            f"--tokenizer-type NullTokenizer --vocab-size {tokenizer.vocab_size} "
            f"--null-tokenizer-eod-id {tokenizer.separator[-1]}",
        ]
