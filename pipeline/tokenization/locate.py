"""Finds a tokenizer's files: from an object, at a path or URL, else by a preset, else on the Hugging Face Hub."""

import fnmatch
import functools
import logging
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline import storage
from pipeline.common.errors import SettingsError, did_you_mean, quote
from pipeline.config.in_memory import tokenizer_name
from pipeline.config.paths import PRESETS, missing_tokenizer, preset_names
from pipeline.storage import hub
from pipeline.tokenization.tokenizer_files import COMPANIONS, KINDS_OF_FILE, TokenizerFiles

# The second group is fetched only for a model that has none of the first.
_USUAL_FILES = ("tokenizer.json", "*.model", "vocab.json", "vocab.txt")
_VENDOR_FILES = ("tekken.json", "*.tiktoken", "*.model.v*")

# By preference. Where a folder has both, the JSON has the model's ids, and the .model may not (XLM-R).
_MAIN_FILES = (
    r"tokenizer\.json",
    r".+[._-]tokenizer\.json",
    r".+\.model",
    r"(vocab|encoder)\.json",
    r"vocab\.txt",
    r"tekken.*\.json",
    r".+\.model\.v\d\w*",
    r".+\.tiktoken",
)
_MAX_BYTES = 1 << 28


def locate(encoder_path: str | object) -> TokenizerFiles:
    """Reads the files that --encoder_path names."""
    if not isinstance(encoder_path, str):
        return _of_object(encoder_path)
    shown = storage.without_secrets(encoder_path)
    if shown.lower().endswith(".gguf") and not os.path.isdir(encoder_path):
        raise _gguf_refusal(shown)
    if storage.is_web(encoder_path):
        return TokenizerFiles(shown, shown.rpartition("/")[2], b"".join(storage.download(encoder_path)), {})
    # A folder named like a preset, such as ./gpt2 full of checkpoints, hides it only if it holds a tokenizer.
    if encoder_path in preset_names() and not (os.path.isfile(encoder_path) or _main_file(encoder_path, encoder_path)):
        preset = tomllib.loads((PRESETS / f"{encoder_path}.toml").read_text())
        if "folder" in preset:
            return _at_path(str(PRESETS / preset["folder"]), encoder_path)
        return _on_hub(preset["hub_id"], encoder_path)
    if storage.is_remote(encoder_path) or os.path.exists(encoder_path):
        return _at_path(encoder_path, encoder_path)
    if problem := missing_tokenizer(encoder_path):
        raise SettingsError(*problem)
    return _on_hub(encoder_path, encoder_path)


def _of_object(tokenizer: Any) -> TokenizerFiles:
    """The files that a tokenizer of `tokenizers` or transformers saves, with whatever its caller has changed."""
    name = tokenizer_name(tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        try:
            if hasattr(tokenizer, "save_pretrained"):
                tokenizer.save_pretrained(folder)
            else:
                Path(folder, "tokenizer.json").write_bytes(tokenizer.to_str().encode())
        except OSError:
            raise
        except Exception as error:  # tokenizers 0.2x raises nothing narrower
            raise SettingsError(
                f"tokenizer {name} cannot be saved, so workers cannot load it: {error}",
                "Build it from the library's own parts, with none written in Python.",
            ) from error
        return _at_path(folder, name)


def _on_hub(hub_id: str, name: str) -> TokenizerFiles:
    folder = download(hub_id)
    return replace(_at_path(folder, name), hub_commit=os.path.basename(folder))


def _at_path(path: str, name: str) -> TokenizerFiles:
    main = storage.stat(path) if storage.is_file(path) else _main_file(path, name)
    if main is None:
        for file in storage.list_files(path):
            if file.path.lower().endswith(".gguf"):
                raise _gguf_refusal(file.path)
        raise SettingsError(f"tokenizer {name} holds no tokenizer file", KINDS_OF_FILE)
    if storage.read_range(main.path, 0, min(4, main.size)) == b"GGUF":
        raise _gguf_refusal(name)
    if main.size > _MAX_BYTES:
        raise SettingsError(f"tokenizer {name} is too large to be one", "Give the tokenizer, not the model's weights.")
    folder = main.path[: main.path.rfind("/") + 1]
    main_name = Path(main.path).name
    # A tokenizer.json is the model's own, so another file beside it is checked against it.
    wanted = COMPANIONS if main_name.lower().endswith("tokenizer.json") else (*COMPANIONS, "tokenizer.json")
    companions = {file: storage.read_bytes(folder + file) for file in wanted if storage.is_file(folder + file)}
    return TokenizerFiles(name, main_name, storage.read_bytes(main.path), companions)


def _main_file(folder: str, name: str) -> storage.FileInfo | None:
    files = storage.list_files(folder)
    for pattern in _MAIN_FILES:
        found = [file for file in files if re.fullmatch(pattern, Path(file.path).name, re.IGNORECASE)]
        if len(found) > 1:
            names = ", ".join(Path(file.path).name for file in found)
            raise SettingsError(f"tokenizer folder {name} holds several tokenizers: {names}", "Give the path of one.")
        if found:
            return found[0]
    return None


def _gguf_refusal(name: str) -> SettingsError:
    return SettingsError(
        f"tokenizer {name} is a GGUF file, which only names its rule for splitting text",
        "Give the Hub id or the tokenizer.json of the model that it was converted from.",
    )


def download(name: str) -> str:
    """The local folder of `org/model` or `org/model@revision`. The folder's name is the commit."""
    hub_id, _, revision = name.partition("@")
    with _failures_explained(hub_id, revision):
        folder = hub.with_retries(lambda: _tokenizer_folder(hub_id, revision or None))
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
        if status == 429:
            raise SettingsError(*hub.rate_limit_problem(f"tokenizer {name}")) from error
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
