"""The checks of paths that are quick enough to go with the check of the flags."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pipeline.common.errors import Problem, did_you_mean, printable

PRESETS = Path(__file__).parents[2] / "tokenizers_cfg"
TIKTOKEN_PRESETS = PRESETS / "tiktoken"
_TOKENIZER_SUFFIXES = (".json", ".model", ".txt", ".tiktoken", ".gguf")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def tiktoken_preset_names() -> list[str]:
    return sorted(path.stem for path in TIKTOKEN_PRESETS.glob("*.toml"))


def missing_input(path: str) -> Problem:
    return Problem(
        f"input {printable(path)} {'matches no file' if glob.has_magic(path) else 'does not exist'}", "Check the path."
    )


def missing_tokenizer(path: str) -> Problem | None:
    """None for a path that exists, and for what may be a preset, a URL or a Hub id."""
    is_like_hub_id = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?(@\S+)?", path)
    may_be_name = is_like_hub_id and not path.endswith(_TOKENIZER_SUFFIXES)
    if os.path.exists(path) or "://" in path or (may_be_name and not os.path.isdir(os.path.dirname(path))):
        return None
    return Problem(
        f"tokenizer {printable(path)} does not exist",
        did_you_mean(path, preset_names())
        + f"Give --encoder_path a tokenizer's file or folder, a preset ({', '.join(preset_names())}) or a Hub id.",
    )


def missing_paths(inputs: Iterable[object], encoder_path: object) -> list[Problem]:
    local = [os.path.expanduser(path) for path in inputs if isinstance(path, str) and path != "-" and "://" not in path]
    problems = [missing_input(path) for path in local if not os.path.exists(path) and not glob.has_magic(path)]
    tokenizer = missing_tokenizer(os.path.expanduser(encoder_path)) if isinstance(encoder_path, str) else None
    return [*problems, tokenizer] if tokenizer else problems
