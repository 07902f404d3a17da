"""`train-tokenizer`: a SentencePiece model from a sample of any corpus that we read."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline import storage
from pipeline.cli.dataset_flags import add_storage_flags, storage_flags
from pipeline.cli.flag_parser import FlagParser
from pipeline.cli.main import reported
from pipeline.common import events
from pipeline.common.errors import LOCAL_ADVICE, DataError, Problems, plural, run_failures_explained, size_text
from pipeline.common.sizes import Sizes
from pipeline.config import Config, values
from pipeline.config.declaration import Declaration, declarations, defaults, parse_fields, setting
from pipeline.config.settings import MAIN, READ
from pipeline.config.toml_file import read_settings
from pipeline.planning.destination import Destination
from pipeline.planning.inputs import copy_streams, find_corpus
from pipeline.planning.steps import with_steps
from pipeline.planning.text_sample import sample_passages
from pipeline.tokenization.sentence_piece import SentencePieceTokenizer
from pipeline.tokenization.training import TrainingSettings, train

_HELD_OUT_ONE_IN = 20
_ADVICE = LOCAL_ADVICE._replace(memory="Lower --sample_size", disk="Free some space")
_SHARED = ("input_dir", "seed", "overwrite", "log_level", "log_format", "log_file", "quiet")


@dataclass(frozen=True)
class TrainerFlags:
    """The settings of this command, beside those that it shares with the main job."""

    output_dir: str = setting("./tokenizer", MAIN, values.path, "Where tokenizer.model goes.", metavar="PATH")
    vocab_size: int = setting(32000, MAIN, values.whole(1, 2**24), "The number of tokens.")
    model_type: str = setting("bpe", MAIN, ("bpe", "unigram"), "The algorithm.")
    special_tokens: Sequence[str] = setting(
        (), MAIN, values.text, "Beside <pad>, </s>, <unk> and <s>.", many=True, metavar="TOKEN"
    )
    sentinels: int = setting(0, MAIN, values.whole(0, 10_000), "How many of T5's <extra_id_N> to include.")
    sample_size: int = setting(100_000_000, MAIN, values.byte_size, "The most text to train on.", metavar="SIZE")
    normalize: bool = setting(False, MAIN, values.switch, "As T5 does: NFKC, and one space for any run. Not lossless.")


def _shared_declarations() -> dict[str, Declaration]:
    return {
        name: declaration
        for name, declaration in declarations(Config).items()
        if name in _SHARED or (declaration.group == READ and name != "minimum_size")
    }


def make_parser(prog: str) -> FlagParser:
    parser = FlagParser(prog, "Trains a SentencePiece tokenizer that keeps every byte, space and line break.")
    usual = defaults(Config) | defaults(TrainerFlags)
    for name, declaration in (declarations(TrainerFlags) | _shared_declarations()).items():
        parser.add_setting(name, declaration, usual[name])
    parser.add_argument(
        "--config", metavar="FILE.toml", help="Settings from a file, which may be the main job's. Flags win over it."
    )
    add_storage_flags(parser)
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    config, flags, store_flags = _parse(prog, arguments)
    with reported(config) as console, run_failures_explained(_ADVICE), storage.using(store_flags):
        console.show_summary(_train(config, flags), [])
    return 0


def _parse(prog: str, arguments: Sequence[str]) -> tuple[Config, TrainerFlags, tuple[str, ...]]:
    problems = Problems()
    namespace = make_parser(prog).parse(arguments)
    typed = vars(namespace)
    file = typed.pop("config")
    settings = (_read_file(file, problems) if file else {}) | typed
    flags = TrainerFlags(**{name: settings[name] for name in declarations(TrainerFlags) if name in settings})
    parse_fields(flags, declarations(TrainerFlags), problems)
    with problems.gathering():
        shared = {name: settings[name] for name in _shared_declarations() if name in settings}
        config = Config(**shared, output_dir=flags.output_dir)
    problems.raise_any()
    return config, flags, storage_flags(namespace)


def _read_file(path: str, problems: Problems) -> dict[str, Any]:
    settings = read_settings(path, problems, more_keys=declarations(TrainerFlags))
    is_main_jobs = bool(settings.keys() - declarations(TrainerFlags) - _shared_declarations().keys())
    if is_main_jobs:
        # There, these two are about the dataset.
        settings.pop("output_dir", None)
        settings.pop("overwrite", None)
    return settings


def _train(config: Config, flags: TrainerFlags) -> list[str]:
    """Trains and saves the model, and returns the lines of the summary."""
    problems = Problems()
    path = storage.join(config.output_dir, "tokenizer.model")
    with problems.gathering():
        settings = TrainingSettings(
            flags.vocab_size, flags.model_type, flags.special_tokens, flags.sentinels, flags.normalize, config.seed
        )
    corpus = find_corpus(config, Sizes(), problems, advises_validation=False)
    corpus = with_steps(corpus, config, Sizes(), problems)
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
    held_out = passages[: max(1, len(passages) // _HELD_OUT_ONE_IN)]
    training = passages[len(held_out) :]

    trained_on = size_text(_byte_count(training))
    events.info(f"Training a {flags.model_type} model of {flags.vocab_size:,} tokens on {trained_on} of text")
    model = train(training, settings)
    storage.write_bytes(path, model)

    tested_on = _byte_count(held_out)
    tokens = len(SentencePieceTokenizer(model, {}, parses=False).encode(held_out).values)
    return [
        f"Trained {plural(flags.vocab_size, 'token')}. Use it with --encoder_path {config.output_dir}",
        f"  {tested_on / max(1, tokens):.2f} bytes per token on {size_text(tested_on)} of held-out text",
        *(
            f"  passed over {count:,} {why}: {', '.join(corpus.unread_files.names[why])}"
            for why, count in corpus.unread_files.counts.items()
        ),
    ]


def _byte_count(texts: list[str]) -> int:
    return sum(len(text.encode()) for text in texts)
