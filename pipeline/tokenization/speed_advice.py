"""Tells a large run on the old tokenizers library what would be faster."""

import importlib.metadata

from pipeline.tokenizer import TokenizerInfo

LARGE_RUN_TOKENS = 20_000_000  # which take tokenizers 0.23 about 20 seconds on one core


def speed_advice(info: TokenizerInfo, tokens: float) -> str | None:
    """The advice for a run that is expected to encode so many tokens, if there is any."""
    if tokens < LARGE_RUN_TOKENS or info.engine or info.library != "tokenizers":
        return None
    version = importlib.metadata.version("tokenizers")
    if not version.startswith("0."):
        return None
    advice = (
        f"This run uses tokenizers {version}, and 1.x gives the same ids several times as fast. "
        'To get it, run pip install "tokenizers>=1,<2" in an environment without transformers, which needs the old one.'
    )
    if info.kind == "BPE" and not info.missing_bytes:
        advice += (
            ' Or, for most BPE tokenizers, run pip install ".[gigatoken]" in the checkout, '
            "and pass --tokenizer_engine gigatoken."
        )
    return advice
