"""MaxText, which reads the shards through Grain and needs no sidecar."""

from collections.abc import Iterator, Mapping

from pipeline.containers.trainers.base import Trainer
from pipeline.errors import plural
from pipeline.manifest import DatasetWarning, Split
from pipeline.tokenizer import TokenizerInfo

_FEW_SHARDS = 8  # the hosts of a small TPU slice


class MaxText(Trainer):
    """Warns of too few shards."""

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        for name, split in splits.items():
            shards = len(split.shards)
            # A split that is empty, or has fewer records than --num_shards, has a warning of its own.
            if (self.config.num_shards or 1) <= shards < _FEW_SHARDS:
                yield DatasetWarning(
                    f"The {name} split has only {plural(shards, 'shard')}, and MaxText needs at least as many files "
                    "as readers (hosts times workers). Set --num_shards."
                )
