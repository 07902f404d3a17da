"""gpt-neo, which finds its shards and its tokenizer through a dataset config."""

import json
from collections.abc import Iterator, Mapping

from pipeline import storage
from pipeline.common.errors import DatasetWarning, SettingsError
from pipeline.datasets.containers.tfrecord import TFRecordContainer
from pipeline.datasets.manifest import Dataset, Split
from pipeline.datasets.paths import tokenizer_folder
from pipeline.datasets.trainers.base import Trainer, WrittenDataset, copy_command, json_file
from pipeline.tokenization.tokenizer import TokenizerInfo


class GptNeo(Trainer):
    """Writes NAME.dataset_config.json, for gpt-neo's `configs/dataset_configs` folder."""

    name = "gpt-neo"
    containers = (TFRecordContainer,)
    sidecar_suffixes = (".dataset_config.json",)
    sidecars_hold_paths = True

    @property
    def flag(self) -> str:
        return super().flag if self.config.trainer == self.name else "--write_dataset_config"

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
        globs = [storage.join(dataset.folder, glob) for glob in names.trainer_globs(dataset.splits)]
        dataset_config = {
            "path": globs[0],
            "eval_path": globs[1] if globs[1:] else "",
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

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        manifest = dataset.manifest
        source = dataset.path(manifest.name + cls.sidecar_suffixes[0])
        settings = {
            "datasets": [[manifest.name, None, None, None]],
            "n_ctx": manifest.settings["chunk_size"],
            "n_vocab": manifest.saved_tokenizer.vocab_size,
        }
        return [
            copy_command([source], f"configs/dataset_configs/{manifest.name}.json"),
            f"# In the model's config: {json.dumps(settings)[1:-1]}",
        ]
