"""`verify`: every byte of a dataset against its manifest."""

import os
from collections.abc import Sequence

from pipeline.cli.dataset_flags import dataset_parser, inspecting, storage_flags
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.settings import values

SMALL_DATASET_BYTES = 32 << 20  # checked sooner than workers start


def make_parser(prog: str) -> FlagParser:
    parser = dataset_parser(
        prog, "Checks every checksum, record count, feature shape and id. Exits with 1 if any fails."
    )
    parser.add_argument(
        "--model_vocab_size",
        type=checked(values.whole(1)),
        metavar="N",
        help="Rows in the model's embedding. Fail if an id in the records has none.",
    )
    parser.add_argument(
        "--processes",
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
    with inspecting(flags) as (console, dataset):
        from pipeline.inspection.shard_pool import Workers
        from pipeline.inspection.verify import verify
        from pipeline.local import machine

        is_small = sum(shard.bytes for shard in dataset.manifest.all_shards()) < SMALL_DATASET_BYTES
        workers = Workers(flags.processes or (1 if is_small else machine.worker_limit()), storage_flags(flags))
        console.show_summary(*verify(dataset, flags.model_vocab_size, workers))
    return 0
