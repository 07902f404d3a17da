"""Keeps ids that the model's embedding has no row for out of the dataset."""

from pipeline.common.errors import SettingsError, plural, quote
from pipeline.common.ragged import Array
from pipeline.tokenization.backends.base import OpenRequest
from pipeline.tokenization.tokenizer import TokenizerInfo

_SHOWN = 8


def find_id_limit(request: OpenRequest, info: TokenizerInfo, tokens: dict[int, str]) -> int | None:
    """The model's vocabulary size, if ids have to be checked against it as they are made.

    Only special tokens that the job does not write by itself may lie outside it. A chat template or a parsed literal
    can still give those.
    """
    config = request.config
    size = config.model_vocab_size or request.files.model_config.get("vocab_size")
    if type(size) is not int or info.vocab_size <= size:
        return None
    unused = _unused_special_ids(request, info)
    outside = [token_id for token_id in sorted(tokens) if token_id >= size and token_id not in unused]
    if not outside:
        return size
    named = ", ".join(f"{quote(tokens[token_id])} ({token_id})" for token_id in outside[:_SHOWN])
    origin = "--model_vocab_size" if config.model_vocab_size else "config.json"
    reuse = "; or pass --reuse_unused_tokens, which uses BERT's [unusedN] slots" if config.add_tokens else ""
    raise SettingsError(
        f"the model's vocabulary has {size} ids ({origin}), "
        f"and {plural(len(outside), 'token')} would fall outside it: {named}{', …' if outside[_SHOWN:] else ''}",
        f"{_resize(info)}{reuse}.",
    )


def check_ids(info: TokenizerInfo, ids: Array) -> None:
    """Stops the run if one of the ids is outside the model's vocabulary."""
    if info.id_limit is None or not len(ids) or ids.max() < info.id_limit:
        return
    literals = {token_id: literal for literal, token_id in info.special_tokens.items()}
    token_id = int(ids.max())
    raise SettingsError(
        f"the model's vocabulary has {info.id_limit} ids, and the chat template or a parsed literal gives "
        f"{quote(literals.get(token_id, ''))} ({token_id})",
        f"{_resize(info)}; or keep that token out of the template, and leave --on_special_token parse out.",
    )


def _resize(info: TokenizerInfo) -> str:
    return f"Resize the model's embedding to {info.vocab_size} rows and pass --model_vocab_size {info.vocab_size}"


def _unused_special_ids(request: OpenRequest, info: TokenizerInfo) -> set[int]:
    """The special tokens that this job never writes by itself."""
    written = {*info.separator, *info.begin, info.pad, info.unknown}
    written |= {info.roles.get(role) for role in request.needs.written_roles}
    if request.needs.sentinels:
        written |= set(info.sentinels)
    return {token_id for token_id in info.special_tokens.values() if token_id not in written}
