"""MaxText, which reads the shards through Grain and needs no sidecar."""

from collections.abc import Iterator, Mapping

from pipeline.common.errors import DatasetWarning, plural, quote
from pipeline.datasets.containers.array_record import ArrayRecordContainer
from pipeline.datasets.containers.tfrecord import TFRecordContainer
from pipeline.datasets.manifest import Split
from pipeline.datasets.paths import tokenizer_folder
from pipeline.datasets.trainers.base import Trainer
from pipeline.tokenization.tokenizer import TokenizerInfo

_FEW_SHARDS = 8  # the hosts of a small TPU slice


class MaxText(Trainer):
    """Warns of a pad id that the records use, and of too few shards."""

    name = "maxtext"
    containers = (TFRecordContainer, ArrayRecordContainer)
    extra_target_tokens = 0  # it shifts the targets by itself
    pads_short_records = True

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        yield from self._about_pad_id(tokenizer)
        if not self.container.is_read_by_record:
            yield from self._about_shards(splits)

    def _about_pad_id(self, tokenizer: TokenizerInfo) -> Iterator[DatasetWarning]:
        """MaxText gives no loss to the pad id of the tokenizer that it loads, else to the unknown id, else to 0."""
        is_spare = tokenizer.pad in tokenizer.special_tokens.values() and tokenizer.pad not in tokenizer.separator
        pad_id = tokenizer.pad if is_spare else tokenizer.roles.get("pad", tokenizer.roles.get("unk"))
        if pad_id is None:
            # transformers' own class may supply an unknown token that no file names, as GPT-2's does.
            effect = "is the separator or id 0, so a model would never learn to write that token"
        elif pad_id in tokenizer.separator:
            effect = f"is the separator ({pad_id}), so a model would never learn to end a document"
        else:
            return
        message = (
            f"MaxText gives no loss to its pad id. With this tokenizer that {effect}. It needs a tokenizer only for "
            "that id: give it tokenizer_type=sentencepiece and, as tokenizer_path, the tokenizer.llama2 among its "
            "assets, whose pad id is -1."
        )
        in_use = {*tokenizer.separator, *tokenizer.begin, tokenizer.unknown}
        spare = [token for token, token_id in tokenizer.special_tokens.items() if token_id not in in_use]
        if spare and tokenizer.library == "tokenizers":
            message += (
                f" Or pass --pad_token with a token that you never train on, such as {quote(spare[-1])}, and give it "
                f"tokenizer_type=huggingface and the dataset's {tokenizer_folder(self.config.name)} folder."
            )
        yield DatasetWarning(message)

    def _about_shards(self, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        for name, split in splits.items():
            shards = len(split.shards)
            # A split that is empty, or has fewer records than --num_shards, has a warning of its own.
            if (self.config.num_shards or 1) <= shards < _FEW_SHARDS:
                yield DatasetWarning(
                    f"The {name} split has only {plural(shards, 'shard')}, and MaxText needs at least as many files "
                    "as readers (hosts times workers). Set --num_shards."
                )
