"""OLMo-core, which reads bare arrays of ids from files that are named .npy and have no NumPy header."""

from pipeline.datasets.containers.raw import RawContainer
from pipeline.datasets.manifest import Dataset
from pipeline.datasets.trainers.base import ShardNames
from pipeline.datasets.trainers.whole_documents import WholeDocumentTrainer, require_one_separator
from pipeline.tokenization.tokenizer import TokenizerInfo


class OlmoCoreNames(ShardNames):
    """The usual names, which end in .npy."""

    @property
    def extension(self) -> str:
        return "npy"


class OlmoCore(WholeDocumentTrainer):
    """Needs no sidecar: its configs are Python, which the summary gives."""

    name = "olmo-core"
    shard_names = OlmoCoreNames
    extra_target_tokens = 0  # it shifts the targets by itself

    def check_tokenizer(self, tokenizer: TokenizerInfo) -> None:
        require_one_separator(self, tokenizer)

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        manifest = dataset.manifest
        tokenizer = manifest.saved_tokenizer
        ids = f"vocab_size={tokenizer.vocab_size}, eos_token_id={tokenizer.separator[-1]}, pad_token_id={tokenizer.pad}"
        if tokenizer.begin:
            ids += f", bos_token_id={tokenizer.begin[0]}"
        # Left to itself, it would take the ids of a very small vocabulary for uint8.
        dtype = f"NumpyDatasetDType.{RawContainer.id_dtype(tokenizer.vocab_size).name}"
        lines = [
            "from olmo_core.data import NumpyDatasetDType, NumpyFSLDatasetConfig, TokenizerConfig",
            f"tokenizer = TokenizerConfig({ids})",
            f"settings = dict(tokenizer=tokenizer, sequence_length={manifest.settings['chunk_size']}, dtype={dtype})",
        ]
        names = cls.names_of(dataset)
        for name, split in manifest.splits.items():
            if split.shards:
                glob = dataset.path(names.split_glob(name))
                lines.append(f"{name.replace('-', '_')} = NumpyFSLDatasetConfig.glob({glob!r}, **settings)")
        return lines
