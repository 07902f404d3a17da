"""`verify`: every byte of a dataset against its manifest, or of bare TFRecord files against their checksums."""

import os
from collections.abc import Sequence

from pipeline.cli.dataset_flags import add_token_flags, dataset_parser, inspecting_any, model_tokenizer, storage_flags
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.config import values
from pipeline.config.declaration import spellings
from pipeline.inspection.verify import Workers, verify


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
        workers = Workers(flags.processes, storage_flags(flags))
        lines, warnings = verify(found, flags.model_vocab_size, workers, model_tokenizer(flags), flags.feature)
        console.show_summary(lines, warnings)
    return 0
