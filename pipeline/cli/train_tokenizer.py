"""`train-tokenizer`: a SentencePiece model from a sample of any corpus that we read."""

import argparse
import tempfile
from collections.abc import Sequence

from pipeline import events
from pipeline.cli.outcome import reported
from pipeline.cli.parsing import FlagParser, add_setting, checked
from pipeline.config import Config
from pipeline.errors import DataError, Problems, plural, run_failures_explained, size_text
from pipeline.settings import values
from pipeline.settings.common import READ
from pipeline.settings.declaration import declarations, defaults
from pipeline.sizes import Sizes

_HELD_OUT_ONE_IN = 20
_SHARED = ("input_dir", "seed", "overwrite", "log_level", "log_format", "log_file", "quiet")


def make_parser(prog: str) -> FlagParser:
    parser = FlagParser(prog, "Trains a SentencePiece tokenizer that keeps every byte, space and line break.")
    add = parser.add_argument
    add("--output_dir", default="./tokenizer", type=checked(values.path), help="default: ./tokenizer", metavar="PATH")
    add("--vocab_size", default=32000, type=checked(values.whole(1, 2**24)), help="default: 32000", metavar="N")
    add("--model_type", default="bpe", choices=("bpe", "unigram"), help="default: bpe")
    add("--special_tokens", nargs="+", default=[], help="Beside <pad>, </s>, <unk> and <s>.", metavar="TOKEN")
    add(
        "--sentinels", default=0, type=checked(values.whole(0, 10_000)), help="T5's <extra_id_N>, so many.", metavar="N"
    )
    add("--sample_size", default="100MB", type=checked(values.byte_size), help="default: 100MB", metavar="SIZE")
    add("--normalize", action="store_true", help="As T5 does: NFKC, and one space for any run. Not lossless.")
    for name, declaration in declarations(Config).items():
        if name in _SHARED or (declaration.group == READ and name != "minimum_size"):
            add_setting(parser, name, declaration, defaults(Config)[name], ["--input"] if name == "input_dir" else [])
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(arguments)
    config = Config(**{name: value for name, value in vars(flags).items() if name in declarations(Config)})
    with reported(config) as console, run_failures_explained():
        console.show_summary(_train(config, flags), [])
    return 0


def _train(config: Config, flags: argparse.Namespace) -> list[str]:
    from pipeline import storage
    from pipeline.planning.destination import Destination
    from pipeline.planning.inputs import copy_streams, find_corpus
    from pipeline.planning.text_sample import sample_passages
    from pipeline.tokenization.backends.sentence_piece import SentencePieceTokenizer
    from pipeline.tokenization.training import TrainingSettings, train

    problems, path = Problems(), storage.join(config.output_dir, "tokenizer.model")
    with problems.gathering():
        settings = TrainingSettings(
            flags.vocab_size, flags.model_type, flags.special_tokens, flags.sentinels, flags.normalize, config.seed
        )
    corpus = find_corpus(config, Sizes(), problems)
    Destination.of(config).check_usable(problems)
    if storage.stat(storage.join(config.output_dir, "tokenizer.json")):
        problems.add(
            f"{config.output_dir} holds a tokenizer.json, which would hide the new model", "Choose another folder."
        )
    elif storage.stat(path) and not config.overwrite:
        problems.add(f"{path} exists", "Pass --overwrite to replace it, or choose another --output_dir.")
    problems.raise_any()
    with tempfile.TemporaryDirectory() as scratch:
        corpus = copy_streams(corpus, config, Sizes(), (), scratch, None)
        passages = sample_passages(corpus, config, flags.sample_size)
    if len(passages) < 2:
        raise DataError("the sample has too little text to train on", "Add text, or raise --sample_size.")
    count = max(1, len(passages) // _HELD_OUT_ONE_IN)
    held_out, training = passages[:count], passages[count:]
    trained_on, tested_on = (sum(len(text.encode()) for text in texts) for texts in (training, held_out))
    events.info(
        f"Training a {flags.model_type} model of {flags.vocab_size:,} tokens on {size_text(trained_on)} of text"
    )
    model = train(training, settings)
    storage.write_bytes(path, model)
    tokens = len(SentencePieceTokenizer(model, {}, parses=False).encode(held_out).values)
    return [
        f"Trained {plural(flags.vocab_size, 'token')}. Use it with --encoder_path {config.output_dir}",
        f"  {tested_on / max(1, tokens):.2f} bytes per token on {size_text(tested_on)} of held-out text",
        *(
            f"  passed over {count:,} {why}: {', '.join(corpus.passed_over.names[why])}"
            for why, count in corpus.passed_over.counts.items()
        ),
    ]
