"""Finds a tokenizer's files: from an object, at a path or URL, else by a preset, else on the Hugging Face Hub."""

import os
import re
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline import storage
from pipeline.config.in_memory import tokenizer_name
from pipeline.errors import SettingsError
from pipeline.settings.paths import PRESETS, missing_tokenizer, preset_names
from pipeline.tokenization import hub
from pipeline.tokenization.tokenizer_files import COMPANIONS, KINDS_OF_FILE, TokenizerFiles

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
        from pipeline.storage.web import download

        return TokenizerFiles(shown, shown.rpartition("/")[2], b"".join(download(encoder_path)), {})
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
    folder = hub.download(hub_id)
    return replace(_at_path(folder, name), hub_commit=os.path.basename(folder))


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
    companions = {one: storage.read_bytes(folder + one) for one in wanted if storage.is_file(folder + one)}
    return TokenizerFiles(name, main_name, storage.read_bytes(main.path), companions)


def _gguf_refusal(name: str) -> SettingsError:
    return SettingsError(
        f"tokenizer {name} is a GGUF file, which only names its rule for splitting text",
        "Give the Hub id or the tokenizer.json of the model that it was converted from.",
    )
