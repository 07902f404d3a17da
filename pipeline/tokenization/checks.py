"""Checks that the tokens which a job writes suit the model: they exist, end its texts, and fit its embedding."""

import re

from pipeline.common.errors import DatasetWarning, SettingsError, plural, quote
from pipeline.common.ragged import Array
from pipeline.tokenization import special_tokens
from pipeline.tokenization.backend import OpenRequest
from pipeline.tokenization.tokenizer import TokenizerInfo

_SHOWN = 8


def check_named_tokens_exist(request: OpenRequest, info: TokenizerInfo, tokens: dict[int, str]) -> None:
    """Refuses a special token that the job would write, and that only a config knows.

    transformers gives such a token the next free id, for which the model may have no row.
    """
    config = request.config
    template = request.chat_template or ""
    used_keys = {f"{role}_token" for role in request.needs.written_roles} | set(re.findall(r"\w+", template))
    if request.needs.separator and not config.separator:
        used_keys.add("eos_token")
    if request.needs.separator and (info.template_begins if config.bos is None else config.bos):
        used_keys.add("bos_token")
    used = {literal for key, literal in special_tokens.named_tokens(request.files).items() if key in used_keys}
    used |= {literal for literal in special_tokens.declared_special(request.files) if literal in template}
    missing = sorted(set(filter(None, used)) - set(tokens.values()))
    if missing:
        raise SettingsError(
            f"the configs of tokenizer {request.files.name} name the special token {quote(missing[0])}, "
            "which is not in its vocabulary",
            "Correct tokenizer_config.json or special_tokens_map.json; or, if the model is to learn a new token, "
            "pass it to --add_tokens.",
        )


def check_end_tokens(request: OpenRequest, info: TokenizerInfo, tokens: dict[int, str]) -> list[DatasetWarning]:
    """Refuses config files that name different end tokens, since a model stops only at its own.

    Where the choice is clear all the same, it returns a warning instead.
    """
    end = info.roles.get("eos")
    if end is None or request.config.separator or not request.needs.separator:
        return []
    files = request.files
    ids = {literal: token_id for token_id, literal in tokens.items()}
    named: dict[str, list[int]] = {}
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        literal = special_tokens.literal_of(files.json_object(name).get("eos_token"))
        named[name] = [ids[literal]] if literal in ids else []
    configured = files.model_config.get("eos_token_id")
    listed = configured if isinstance(configured, list) else [configured]
    named["config.json"] = [token_id for token_id in listed if type(token_id) is int and token_id in tokens]
    if all(end in own for own in named.values() if own):
        return []

    def shown(token_id: int) -> str:
        return f"{quote(tokens[token_id])} ({token_id})"

    claims = [f"{name} has {' and '.join(map(shown, own))}" for name, own in named.items() if own]
    conflict = f"configs of tokenizer {files.name} name different end tokens: {'; '.join(claims)}"
    rivals = {token_id for own in named.values() if end not in own for token_id in own}
    # An ordinary token is a default that was left in config.json. A chat template writes its own end tokens.
    if request.chat_template or rivals.isdisjoint(info.special_tokens.values()):
        message = f"The {conflict}. {shown(end)} is the end token, as in transformers. Correct the other."
        return [DatasetWarning(message)]
    raise SettingsError(
        f"the {conflict}", f"Name the one at which the model is to stop with --separator, as in --separator {end}."
    )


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
