"""gpt-neo, which finds its shards and its tokenizer through a dataset config."""

from collections.abc import Iterator, Mapping

from pipeline import storage
from pipeline.common.errors import DatasetWarning, SettingsError
from pipeline.datasets.containers.tfrecord import TFRecordContainer
from pipeline.datasets.manifest import Split
from pipeline.datasets.paths import tokenizer_folder
from pipeline.datasets.trainers.base import Trainer, WrittenDataset, json_file
from pipeline.tokenization.tokenizer import TokenizerInfo


class GptNeo(Trainer):
    """Writes NAME.dataset_config.json, for gpt-neo's `configs/dataset_configs` folder."""

    name = "gpt-neo"
    containers = (TFRecordContainer,)
    sidecar_suffixes = (".dataset_config.json",)
    sidecars_hold_paths = True

    def is_requested(self) -> bool:
        return super().is_requested() or self.config.write_dataset_config

    def container_refusals(self) -> Iterator[tuple[str, str]]:
        if self.config.write_dataset_config and self.container not in self.containers:
            yield "--write_dataset_config", "gpt-neo reads only TFRecords"
        yield from super().container_refusals()

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        names = dataset.shard_names
        if not names.hold_record_counts and len({shard.records for shard in dataset.splits["train"].shards}) > 1:
            raise SettingsError(
                f"--write_dataset_config does not go with these shards: their lengths differ and {names.title} hold "
                "no record count, so a resumed run of gpt-neo would repeat or skip records",
                "Pass --num_shards 1, or use --trainer gpt-neo.",
            )
        tokenizer = dataset.tokenizer
        file = "tokenizer.json" if tokenizer.library == "tokenizers" else "tokenizer.model"
        dataset_config = {
            "path": _glob(dataset, "train"),
            "eval_path": _validation_glob(dataset),
            "n_vocab": tokenizer.vocab_size,
            "tokenizer_path": storage.join(dataset.folder, tokenizer_folder(self.config.name), file),
            "tokenizer_is_pretrained": False,
            "eos_id": tokenizer.separator[-1] if tokenizer.separator else tokenizer.roles["sep"],
            "padding_id": tokenizer.pad,
        }
        [name] = self.sidecar_names()
        return {name: json_file(dataset_config)}

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        if tokenizer.library != "tokenizers":
            yield DatasetWarning(
                "gpt-neo will not start with this dataset config, because it loads only a tokenizer.json. To train "
                'without a tokenizer, set "no_dataset": true and "predict_steps": 0 in its model config. To sample '
                "too, point tokenizer_path at a tokenizer.json with the same vocabulary."
            )
        elif storage.is_remote(self.config.output_dir):
            yield DatasetWarning(
                "gpt-neo will not start with this dataset config, because it loads its tokenizer only from a local "
                "disk. Copy the file that tokenizer_path names to the training machine, and point tokenizer_path there."
            )


def _glob(dataset: WrittenDataset, split: str) -> str:
    return storage.join(dataset.folder, dataset.shard_names.split_glob(split))


def _validation_glob(dataset: WrittenDataset) -> str:
    """gpt-neo reports one validation loss, so several splits are read as one."""
    names = [name for name, split in dataset.splits.items() if name != "train" and split.records]
    if not names:
        return ""
    return _glob(dataset, names[0] if len(names) == 1 else "validation_*")
