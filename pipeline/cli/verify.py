"""`verify`: every byte of a dataset against its manifest, or of bare TFRecord files against their checksums."""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline.cli.dataset_flags import add_token_flags, dataset_parser, inspecting_any, model_tokenizer, storage_flags
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.common.errors import Problems, SettingsError
from pipeline.config import values
from pipeline.config.declaration import spellings

if TYPE_CHECKING:
    from pipeline.datasets.manifest import Dataset
    from pipeline.inspection.bare_files import BareFiles
    from pipeline.inspection.verify import Workers

SMALL_DATASET_BYTES = 32 << 20  # checked sooner than workers start


def make_parser(prog: str) -> FlagParser:
    parser = dataset_parser(
        prog, "Checks every checksum, record count, feature shape and id. Exits with 1 if any fails.", takes_files=True
    )
    parser.add_argument(
        "--model_vocab_size",
        type=checked(values.whole(1)),
        metavar="N",
        help="Rows in the model's embedding. Fail if an id in the records has none.",
    )
    add_token_flags(
        parser, "The model's tokenizer. Fail unless the dataset was made with it, or the files' ids fit it."
    )
    parser.add_argument(
        *spellings("processes"),
        default=0,
        type=checked(values.whole(0, 1024)),
        metavar="N",
        help="Worker processes. 0, the default: what the cores allow, or none for a small dataset.",
    )
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(arguments)
    # TensorFlow only parses here: it must not chatter, nor take the memory of a GPU that is training.
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="-1")
    with inspecting_any(flags) as (console, found):
        from pipeline.datasets.manifest import Dataset

        console.show_summary(*_of_dataset(found, flags) if isinstance(found, Dataset) else _of_files(found, flags))
    return 0


def _workers(flags: argparse.Namespace, size: int) -> "Workers":
    from pipeline.inspection.verify import Workers
    from pipeline.runtime.local import pool

    usual = 1 if size < SMALL_DATASET_BYTES else pool.worker_limit()
    return Workers(flags.processes or usual, storage_flags(flags))


def _of_dataset(dataset: "Dataset", flags: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The summary's lines and the warnings."""
    from pipeline.inspection.model_tokenizer import match_tokenizer
    from pipeline.inspection.verify import verify

    model = model_tokenizer(flags)
    workers = _workers(flags, sum(shard.bytes for shard in dataset.manifest.all_shards()))
    problems = Problems()
    with problems.gathering():
        lines, warnings = verify(dataset, flags.model_vocab_size, workers)
    with problems.gathering():
        match = match_tokenizer(dataset, model) if model else None
    problems.raise_any()
    if match:
        return [*lines, f"  {'tokenizer':<12}{match.line}"], [*warnings, *match.warnings]
    return lines, warnings


def _of_files(bare: "BareFiles", flags: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The summary's lines and the warnings."""
    from pipeline.inspection.verify_files import Vocabulary, verify_files

    model = model_tokenizer(flags)
    vocabulary = None
    if size := flags.model_vocab_size:
        vocabulary = Vocabulary(size, f"--model_vocab_size {size}", flags.feature)
    if model and (not size or model.info.vocab_size < size):
        vocabulary = Vocabulary(model.info.vocab_size, f"tokenizer {model.info.name}", flags.feature)
    if flags.feature and not vocabulary:
        raise SettingsError("--feature does nothing by itself", "Add --model_vocab_size, or leave --feature out.")
    return verify_files(bare, vocabulary, _workers(flags, sum(file.size for file in bare.files)))
