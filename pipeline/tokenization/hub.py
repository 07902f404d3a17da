"""Downloads a tokenizer's files from the Hugging Face Hub, or finds them in its cache."""

import fnmatch
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pipeline.errors import SettingsError, did_you_mean, quote
from pipeline.settings.paths import preset_names
from pipeline.tokenization.tokenizer_files import COMPANIONS, KINDS_OF_FILE

# The second group is fetched only for a model that has none of the first.
_USUAL_FILES = ("tokenizer.json", "*.model", "vocab.json", "vocab.txt")
_VENDOR_FILES = ("tekken.json", "*.tiktoken", "*.model.v*")


def download(name: str) -> str:
    """The local folder of `org/model` or `org/model@revision`. The folder's name is the commit."""
    hub_id, _, revision = name.partition("@")
    with _failures_explained(hub_id, revision):
        folder = _tokenizer_folder(hub_id, revision or None)
        if not os.path.exists(os.path.join(folder, "tokenizer_config.json")):
            _check_has_no_config(hub_id, os.path.basename(folder))
    return folder


def _tokenizer_folder(hub_id: str, revision: str | None) -> str:
    """Fetches the files one by one. `snapshot_download` lists them by commit, which some mirrors cannot do."""
    import huggingface_hub

    try:
        names = huggingface_hub.list_repo_files(hub_id, revision=revision)
    except Exception:
        with suppress(OSError):  # if the cache has no copy either, the Hub's error says why
            patterns = [*COMPANIONS, *_USUAL_FILES]
            return huggingface_hub.snapshot_download(
                hub_id, revision=revision, allow_patterns=patterns, local_files_only=True
            )
        raise
    main_files = _matching(names, _USUAL_FILES) or _matching(names, _VENDOR_FILES)
    if not main_files:
        raise SettingsError(f"tokenizer {hub_id} holds no tokenizer file", KINDS_OF_FILE)
    # The main files come last, so that an interrupted download does not look complete.
    first, *others = (*_matching(names, COMPANIONS), *main_files)
    fetch = functools.partial(huggingface_hub.hf_hub_download, hub_id, tqdm_class=_silent_bar())
    folder = fetch(first, revision=revision).removesuffix(f"/{first}")
    for name in others:
        fetch(name, revision=os.path.basename(folder))
    return folder


def _matching(names: list[str], patterns: Sequence[str]) -> list[str]:
    return [name for pattern in patterns for name in fnmatch.filter(names, pattern)]


def _check_has_no_config(hub_id: str, commit: str) -> None:
    """Refuses a cache that another program filled only in part, since the config names the special tokens."""
    import huggingface_hub
    from huggingface_hub import errors

    if huggingface_hub.try_to_load_from_cache(hub_id, "tokenizer_config.json", revision=commit) is not None:
        return  # the cache knows that the model has none
    try:
        huggingface_hub.hf_hub_download(hub_id, "tokenizer_config.json", revision=commit)
    except errors.RemoteEntryNotFoundError:
        return
    except errors.LocalEntryNotFoundError as error:
        raise SettingsError(
            f"the cached copy of tokenizer {hub_id} lacks tokenizer_config.json, which names its special tokens, "
            "and the Hugging Face Hub cannot be reached to fetch it",
            "Run once with the network and without HF_HUB_OFFLINE, or pass a complete folder as --encoder_path.",
        ) from error


@contextmanager
def _failures_explained(hub_id: str, revision: str) -> Iterator[None]:
    """Keeps the library quiet, and turns its errors into ours."""
    from huggingface_hub import errors, utils

    verbosity = utils.logging.get_verbosity()
    utils.logging.set_verbosity(logging.ERROR)
    try:
        yield
    except SettingsError:
        raise
    except errors.GatedRepoError as error:
        raise SettingsError(
            f"tokenizer {hub_id} is gated on the Hugging Face Hub", "Accept its terms there, then run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise SettingsError(
            f"tokenizer {hub_id} has no revision {quote(revision)} on the Hugging Face Hub",
            "After the @, give one of its branches, tags or commits.",
        ) from error
    except Exception as error:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        name = f"{hub_id}@{revision}" if revision else hub_id
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 403, 404):
            raise SettingsError(
                f"tokenizer {name} is not a path, a preset, or a model that the Hugging Face Hub will give us",
                did_you_mean(name, preset_names()) + "Check the name; for a private model, run `hf auth login`.",
            ) from error
        raise SettingsError(
            f"tokenizer {name} is not a local path, and the Hugging Face Hub cannot be reached to fetch it",
            "Check the network and HF_HUB_OFFLINE, or download the tokenizer and pass its folder as --encoder_path.",
        ) from error
    finally:
        utils.logging.set_verbosity(verbosity)


def _silent_bar() -> Any:
    from tqdm import tqdm

    class Silent(tqdm):  # type: ignore[type-arg]
        """A progress bar that shows nothing."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            options["disable"] = True
            super().__init__(*arguments, **options)

    return Silent
