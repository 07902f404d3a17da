"""MaxText, which reads the shards through Grain, as a YAML file of settings tells it to."""

import json
import shlex
from collections.abc import Mapping

from pipeline.datasets.containers.array_record import ArrayRecordContainer
from pipeline.datasets.containers.tfrecord import TFRecordContainer
from pipeline.datasets.manifest import Dataset
from pipeline.datasets.trainers.base import Trainer, WrittenDataset, copy_command, copy_first, escaped_glob

_SUFFIX = ".maxtext.yml"


class MaxText(Trainer):
    """Writes NAME.maxtext.yml, which takes the place of MaxText's base.yml."""

    name = "maxtext"
    containers = (TFRecordContainer, ArrayRecordContainer)
    extra_target_tokens = 0  # it shifts the targets by itself
    pads_short_records = True
    sidecar_suffixes = (_SUFFIX,)
    sidecars_hold_paths = True

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        globs = [escaped_glob(dataset.folder, glob) for glob in dataset.shard_names.trainer_globs(dataset.splits)]
        text = dataset.features["text"]
        data = {
            "base_config": "base.yml",
            "dataset_type": "grain",
            "grain_file_type": self.container.name.replace("_", ""),
            **dict(zip(("grain_train_files", "grain_eval_files"), globs, strict=False)),
            "tokenize_train_data": False,
            "tokenize_eval_data": False,
            "add_bos": False,  # or one way of packing would overwrite each record's first token
            "max_target_length": text.length or text.max_length,
            "vocab_size": dataset.tokenizer.vocab_size,
        }
        pad_id = {"tokenizer_type": "sentencepiece", "tokenizer_path": "src/maxtext/assets/tokenizers/tokenizer.llama2"}
        content = (
            _yaml(data)
            + "# In training, MaxText loads a tokenizer only for its pad id, and gives no loss to that id. This one's\n"
            + "# is -1, which is in no record. To decode, give it the dataset's own tokenizer.\n"
            + _yaml(pad_id)
        )
        return {self.config.name + _SUFFIX: content.encode("utf-8", "surrogateescape")}

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        settings = dataset.path(dataset.manifest.name + _SUFFIX)
        lines = copy_first(dataset)
        if dataset.folder.startswith("gs://"):  # from which it reads shards, but not its settings
            lines = [copy_command([settings], ".")]
            settings = dataset.manifest.name + _SUFFIX
        # The file of a model_name may set another tokenizer_type, and only a flag wins over that.
        overrides = "tokenizer_type=sentencepiece override_model_config=true"
        return [*lines, f"python3 -m maxtext.trainers.pre_train.train {shlex.quote(settings)} {overrides}"]


def _yaml(settings: Mapping[str, object]) -> str:
    return "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
