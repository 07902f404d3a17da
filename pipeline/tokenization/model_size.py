"""Keeps ids that the model's embedding has no row for out of the dataset."""

from pipeline.errors import SettingsError, plural, quote
from pipeline.tokenization.backends.base import OpenRequest
from pipeline.tokenizer import TokenizerInfo

_SHOWN = 8


def check_model_size(request: OpenRequest, info: TokenizerInfo, tokens: dict[int, str]) -> None:
    """Refuses a tokenizer that may give an id outside the model's vocabulary."""
    config = request.config
    size = config.model_vocab_size or request.files.model_config.get("vocab_size")
    if type(size) is not int or info.vocab_size <= size:
        return
    unused = _unused_special_ids(request, info)
    outside = [token_id for token_id in sorted(tokens) if token_id >= size and token_id not in unused]
    if not outside:
        return
    named = ", ".join(f"{quote(tokens[token_id])} ({token_id})" for token_id in outside[:_SHOWN])
    origin = "--model_vocab_size" if config.model_vocab_size else "config.json"
    reuse = "; or pass --reuse_unused_tokens, which uses BERT's [unusedN] slots" if config.add_tokens else ""
    raise SettingsError(
        f"the model's vocabulary has {size} ids ({origin}), "
        f"and {plural(len(outside), 'token')} would fall outside it: {named}{', …' if outside[_SHOWN:] else ''}",
        f"Resize the model's embedding to {info.vocab_size} rows and pass --model_vocab_size {info.vocab_size}{reuse}.",
    )


def _unused_special_ids(request: OpenRequest, info: TokenizerInfo) -> set[int]:
    """The special tokens that this job never writes."""
    if request.needs.chat_template or request.parses:
        return set()
    written = {*info.separator, *info.begin, info.pad, info.unknown}
    written |= {info.roles.get(role) for role in request.needs.written_roles}
    if request.needs.sentinels:
        written |= set(info.sentinels)
    return {token_id for token_id in info.special_tokens.values() if token_id not in written}
