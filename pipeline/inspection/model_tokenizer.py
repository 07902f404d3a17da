"""Opens a dataset's saved tokenizer and the model's, which --encoder_path names, and compares the two."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from pipeline import storage
from pipeline.common.errors import DataError, DatasetWarning, SettingsError, plural, quote
from pipeline.config import Config
from pipeline.datasets.manifest import RESTORE, Dataset
from pipeline.datasets.paths import tokenizer_folder
from pipeline.tokenization.prepare import MAX_VOCAB_SIZE, PreparedTokenizer, prepare_tokenizer
from pipeline.tokenization.tokenizer import TokenizerNeeds

# Text on which the usual rules for normalising and splitting differ.
_PROBES = (
    "The CAFE\u0301's  1234567 ﬁles:\n\n    12 f(x).\n\tself._name = a/b; I'LL pay $2,019.50 in 東京!  \n",
    " Ünïcödé Привет مرحبا 😀\u00a0x\r\n",
    "word",
)
_TOKENS_PER_PROBE = 16


class Match(NamedTuple):
    """The summary's line and the warnings for a model's tokenizer that matches the dataset's."""

    line: str
    warnings: list[DatasetWarning]


def tokenizer_files(dataset: Dataset) -> list[str]:
    """The files of the saved tokenizer, relative to the dataset's folder."""
    return [name for name in dataset.manifest.files if name.startswith(tokenizer_folder(dataset.manifest.name) + "/")]


def open_tokenizer(dataset: Dataset) -> PreparedTokenizer:
    """Loads the saved tokenizer, and checks that it has the manifest's number of ids."""
    saved = dataset.manifest.saved_tokenizer
    folder = dataset.path(tokenizer_folder(dataset.manifest.name))
    # Checked here, so that a missing folder is never taken for the name of a model on the Hub.
    for path in list(map(dataset.path, tokenizer_files(dataset))) or [folder]:
        if not storage.is_file(path):
            raise DataError(f"{path} is missing, and the ids cannot be decoded without it", RESTORE)
    try:
        # Any id will do as the separator: without one, a tokenizer with no end-of-text token is refused.
        config = Config(encoder_path=folder, on_special_token="parse", separator=[saved.pad])
        tokenizer = prepare_tokenizer(config)
    except SettingsError as error:
        raise DataError(error.what, RESTORE) from error
    if tokenizer.info.vocab_size != saved.vocab_size:
        raise DataError(
            f"{folder} has {tokenizer.info.vocab_size:,} ids, and the manifest says {saved.vocab_size:,}", RESTORE
        )
    return tokenizer


def open_model_tokenizer(encoder_path: str, tiktoken_preset: str | None) -> PreparedTokenizer:
    """A tokenizer to decode and compare with. It needs no end token, and its model may have any size."""
    config = Config(
        encoder_path=encoder_path,
        tiktoken_preset=tiktoken_preset,
        on_special_token="parse",
        model_vocab_size=MAX_VOCAB_SIZE,
    )
    # T5's sentinels are in no file, and are ids of its model all the same.
    return prepare_tokenizer(config, TokenizerNeeds(separator=False, sentinels=True))


def match_tokenizer(dataset: Dataset, model: PreparedTokenizer) -> Match:
    """Raises `DataError` with the first difference, unless the dataset was made with the model's tokenizer."""
    saved = open_tokenizer(dataset)
    name = model.info.name
    is_identical = saved.info.digest == model.info.digest
    difference = None if is_identical else _vocabulary_difference(saved, model) or _id_difference(saved, model)
    if difference:
        own = dataset.path(dataset.manifest.saved_tokenizer.path)
        raise DataError(
            f'dataset "{dataset.manifest.name}" was not made with the tokenizer of {name}: {difference}',
            f"Make the dataset again with that --encoder_path, or train with {own}.",
        )
    how = "identical" if is_identical else "the same tokens, and the same ids for every test text"
    extra = len(model.tokens.keys() - saved.tokens.keys())
    if extra:
        how += f"; the model has {plural(extra, 'more special token')}"
    return Match(f"made with that of {name}: {how}", list(_warnings(dataset, saved, model)))


def _vocabulary_difference(saved: PreparedTokenizer, model: PreparedTokenizer) -> str | None:
    """The first id that means something else. The model may have more special tokens, which no text gives."""
    special = set(model.info.special_tokens.values())
    for token_id in sorted(saved.tokens.keys() | model.tokens.keys()):
        ours = saved.tokens.get(token_id)
        theirs = model.tokens.get(token_id)
        if ours != theirs and not (ours is None and token_id in special):
            in_dataset, in_model = ("no token" if token is None else quote(token) for token in (ours, theirs))
            return (
                f"id {token_id} is {in_dataset} in the dataset's ({saved.info.vocab_size:,} ids), "
                f"and {in_model} in the model's ({model.info.vocab_size:,} ids)"
            )
    return None


def _id_difference(saved: PreparedTokenizer, model: PreparedTokenizer) -> str | None:
    """The first test text that the two encode differently, as they do if their rules or their merges differ."""
    texts = list(_test_texts(saved, model))
    ours = saved.tokenizer.encode(texts)
    theirs = model.tokenizer.encode(texts)
    for index, text in enumerate(texts):
        pairs = itertools.zip_longest(ours[index].tolist(), theirs[index].tolist(), fillvalue="nothing")
        for position, (our_id, their_id) in enumerate(pairs):
            if our_id != their_id:
                return (
                    f"they have the same tokens, but encode {quote(text)} differently: at position {position}, "
                    f"the dataset's gives {our_id} and the model's {their_id}"
                )
    return None


def _test_texts(saved: PreparedTokenizer, model: PreparedTokenizer) -> Iterator[str]:
    """The probes, and the text of every ordinary token, alone and among others."""
    yield from _PROBES
    special = {*saved.info.special_tokens.values(), *model.info.special_tokens.values()}
    ids = sorted(saved.tokens.keys() - special)
    yield from (saved.tokenizer.decode([token_id]) for token_id in ids)
    for start in range(0, len(ids), _TOKENS_PER_PROBE):
        yield saved.tokenizer.decode(ids[start : start + _TOKENS_PER_PROBE])


def _warnings(dataset: Dataset, saved: PreparedTokenizer, model: PreparedTokenizer) -> Iterator[DatasetWarning]:
    """The differences that change no token, and may still matter, as between a base model and its chat model."""
    name = model.info.name
    ours = dataset.manifest.saved_tokenizer.roles.get("eos")
    theirs = model.info.roles.get("eos")
    if ours is not None and theirs is not None and ours != theirs:
        in_model = quote(model.tokens[theirs])
        yield DatasetWarning(
            f"The end token of {name} is {in_model}, and the dataset's is {quote(saved.tokens[ours])}."
        )
    uses_template = "chat_template" in dataset.manifest.settings and saved.info.chat_template
    if uses_template and model.info.chat_template not in (None, saved.info.chat_template):
        yield DatasetWarning(f"{name} has another chat template than the dataset.")
