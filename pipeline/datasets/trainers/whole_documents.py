"""What the trainers share that cut their own samples from an array of whole documents."""

from collections.abc import Iterator, Mapping

from pipeline.common.errors import DatasetWarning, SettingsError, plural
from pipeline.datasets.containers import container_for
from pipeline.datasets.containers.raw import RawContainer
from pipeline.datasets.manifest import Shard, Split
from pipeline.datasets.trainers.base import Trainer, WrittenDataset
from pipeline.tokenization.tokenizer import TokenizerInfo


class WholeDocumentTrainer(Trainer):
    """Takes --chunk_size for the length of its samples, which changes no shard, and needs a sample in each."""

    containers = (RawContainer,)
    reads_plain_text_only = False  # its container holds nothing else, and says so

    def refusals(self) -> Iterator[tuple[str, str]]:
        return iter(())  # its container refuses compression

    def tokens_in(self, shard: Shard, tokenizer: TokenizerInfo) -> int:
        return (shard.bytes - self.header_bytes) // int(container_for(self.config, tokenizer.vocab_size).bytes_per_id)

    def check_shards(self, dataset: WrittenDataset) -> None:
        if self.config.chunk_size:  # else the length is only our guess, and gets a warning
            for what, fix in self._short_shards(dataset.tokenizer, dataset.splits):
                raise SettingsError(what, fix)

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        for what, fix in self._short_shards(tokenizer, splits):
            yield DatasetWarning(f"By default, {what}. {fix}")

    def _short_shards(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[tuple[str, str]]:
        """What is wrong with each split that has a shard too short for one sample, and the fix."""
        needed = (self.config.chunk_size or self.default_chunk_size) + self.extra_target_tokens
        for name, split in splits.items():
            shortest = min(split.shards, key=lambda shard: shard.bytes, default=None)
            if shortest is None or self.tokens_in(shortest, tokenizer) >= needed:
                continue
            if len(split.shards) > 1:
                fix = "Leave out --files_per and --num_shards"
            else:
                fix = "Add text" if name == "train" else "Hold out more text"
            tokens = plural(self.tokens_in(shortest, tokenizer), "token")
            yield (
                f"{self.name} needs {needed:,} tokens in each shard for one sample, and {shortest.path} has {tokens}",
                f"{fix}, or pass a shorter --chunk_size.",
            )


def require_one_separator(trainer: Trainer, tokenizer: TokenizerInfo) -> None:
    """Raises `SettingsError` for a separator of several ids, in a trainer that finds documents by a single one."""
    if len(tokenizer.separator) > 1:
        raise SettingsError(
            f"--trainer {trainer.name} would misread a --separator of {len(tokenizer.separator)} ids: it ends a "
            "document at a single one",
            "Give one id, or leave --separator out.",
        )
