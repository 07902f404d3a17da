"""Opens the tokenizer that was saved with a dataset."""

from pipeline import storage
from pipeline.config import Config
from pipeline.dataset_paths import tokenizer_folder
from pipeline.errors import DataError, SettingsError
from pipeline.loading.shards import RESTORE
from pipeline.manifest import Dataset
from pipeline.tokenization.prepare import PreparedTokenizer, prepare_tokenizer


def tokenizer_files(dataset: Dataset) -> list[str]:
    """The files of the saved tokenizer, relative to the dataset's folder."""
    return [name for name in dataset.manifest.files if name.startswith(tokenizer_folder(dataset.manifest.name) + "/")]


def open_tokenizer(dataset: Dataset) -> PreparedTokenizer:
    """Loads the saved tokenizer, and checks that it has the manifest's number of ids."""
    saved = dataset.manifest.tokenizer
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
        raise DataError(error.problems[0].what, RESTORE) from error
    if tokenizer.info.vocab_size != saved.vocab_size:
        raise DataError(
            f"{folder} has {tokenizer.info.vocab_size:,} ids, and the manifest says {saved.vocab_size:,}", RESTORE
        )
    return tokenizer
