"""Finds a tokenizer's files: at a path or URL, else by a preset, else on the Hugging Face Hub."""

import logging
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pipeline import storage
from pipeline.errors import SettingsError, did_you_mean
from pipeline.settings.paths import PRESETS, missing_tokenizer, preset_names
from pipeline.tokenization.files import COMPANIONS, TokenizerFiles

# By preference. Where a folder has both, the JSON has the model's ids, and the .model may not (XLM-R).
_MAIN_FILES = (r"tokenizer\.json", r".+[._-]tokenizer\.json", r".+\.model", r"(vocab|encoder)\.json", r"vocab\.txt")
_MAX_BYTES = 1 << 28


def locate(encoder_path: str) -> TokenizerFiles:
    """Reads the files that --encoder_path names."""
    shown = storage.without_secrets(encoder_path)
    if storage.is_web(encoder_path):
        from pipeline.storage.web import download

        return TokenizerFiles(shown, shown.rpartition("/")[2], b"".join(download(encoder_path)), {})
    # A folder named like a preset, such as ./gpt2 full of checkpoints, hides it only if it holds a tokenizer.
    if encoder_path in preset_names() and not (os.path.isfile(encoder_path) or _main_file(encoder_path, encoder_path)):
        preset = tomllib.loads((PRESETS / f"{encoder_path}.toml").read_text())
        folder = str(PRESETS / preset["folder"]) if "folder" in preset else _download(preset["hub_id"])
        return _at_path(folder, encoder_path)
    if storage.is_remote(encoder_path) or os.path.exists(encoder_path):
        return _at_path(encoder_path, encoder_path)
    if problem := missing_tokenizer(encoder_path):
        raise SettingsError(*problem)
    return _at_path(_download(encoder_path), encoder_path)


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


def _at_path(path: str, name: str) -> TokenizerFiles:
    main = storage.stat(path) if storage.is_file(path) else _main_file(path, name)
    if main is None:
        raise SettingsError(
            f"tokenizer {name} holds no tokenizer file",
            "Expected tokenizer.json, a SentencePiece .model, vocab.json with merges.txt, or vocab.txt.",
        )
    if main.size > _MAX_BYTES:
        raise SettingsError(f"tokenizer {name} is too large to be one", "Give the tokenizer, not the model's weights.")
    folder = main.path[: main.path.rfind("/") + 1]
    main_name = Path(main.path).name
    companions = {one: storage.read_bytes(folder + one) for one in COMPANIONS if storage.is_file(folder + one)}
    beside_json = main_name.endswith(".model") and storage.is_file(folder + "tokenizer.json")
    return TokenizerFiles(name, main_name, storage.read_bytes(main.path), companions, beside_json)


def _download(hub_id: str) -> str:
    import huggingface_hub
    from huggingface_hub import errors, utils

    wanted = [*COMPANIONS, "tokenizer.json", "*.model", "vocab.json", "vocab.txt"]
    verbosity = utils.logging.get_verbosity()
    utils.logging.set_verbosity(logging.ERROR)
    try:
        return huggingface_hub.snapshot_download(hub_id, allow_patterns=wanted, tqdm_class=_silent_bar())
    except errors.GatedRepoError as error:
        raise SettingsError(
            f"tokenizer {hub_id} is gated on the Hugging Face Hub", "Accept its terms there, then run `hf auth login`."
        ) from error
    except Exception as error:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 403, 404):
            raise SettingsError(
                f"tokenizer {hub_id} is not a path, a preset, or a model that the Hugging Face Hub will give us",
                did_you_mean(hub_id, preset_names()) + "Check the name; for a private model, run `hf auth login`.",
            ) from error
        raise SettingsError(
            f"tokenizer {hub_id} is not a local path, and the Hugging Face Hub cannot be reached to fetch it",
            "Check the network and HF_HUB_OFFLINE, or download the tokenizer and pass its folder as --encoder_path.",
        ) from error
    finally:
        utils.logging.set_verbosity(verbosity)


def _silent_bar() -> Any:
    from tqdm import tqdm

    class Silent(tqdm):  # type: ignore[type-arg]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            options["disable"] = True
            super().__init__(*arguments, **options)

    return Silent
