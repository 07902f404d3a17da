"""gpt-neo, which finds its shards and its tokenizer through a dataset config."""

from collections.abc import Iterator, Mapping

from pipeline import storage
from pipeline.containers.trainers.base import Trainer, WrittenDataset, json_file
from pipeline.manifest import DatasetWarning, Split, tokenizer_folder
from pipeline.tokenizer import TokenizerInfo


class GptNeo(Trainer):
    """Writes NAME.dataset_config.json, for gpt-neo's `configs/dataset_configs` folder."""

    def sidecar_names(self) -> list[str]:
        return [f"{self.config.name}.dataset_config.json"]

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        tokenizer = dataset.tokenizer
        file = "tokenizer.json" if tokenizer.library == "tokenizers" else "tokenizer.model"
        dataset_config = {
            "path": self._glob(dataset, "train"),
            "eval_path": self._glob(dataset, "validation") if _has_validation(dataset) else "",
            "n_vocab": tokenizer.vocab_size,
            "tokenizer_path": storage.join(dataset.folder, tokenizer_folder(self.config.name), file),
            "tokenizer_is_pretrained": False,
            "eos_id": tokenizer.separator[-1] if tokenizer.separator else tokenizer.roles["sep"],
            "padding_id": tokenizer.pad,
        }
        [name] = self.sidecar_names()
        return {name: json_file(dataset_config)}

    def _glob(self, dataset: WrittenDataset, split: str) -> str:
        folder = "" if split == "train" else f"{split}/"
        return storage.join(dataset.folder, f"{folder}{self.config.name}_*.tfrecords")

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        if tokenizer.library != "tokenizers":
            yield DatasetWarning(
                "gpt-neo loads only a tokenizer.json: put one in its dataset config before you sample from a model."
            )


def _has_validation(dataset: WrittenDataset) -> bool:
    return "validation" in dataset.splits and dataset.splits["validation"].records > 0
