"""Holds a tokenizer's config files against its vocabulary and against each other."""

import re

from pipeline.errors import SettingsError, quote
from pipeline.tokenization import special_tokens
from pipeline.tokenization.backends.base import OpenRequest
from pipeline.tokenizer import TokenizerInfo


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


def check_end_tokens(request: OpenRequest, info: TokenizerInfo, tokens: dict[int, str]) -> None:
    """Refuses to choose between two end tokens that the config files name, since a model stops only at its own."""
    end = info.roles.get("eos")
    if end is None or request.config.separator or not request.needs.separator:
        return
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
        return

    def shown(token_id: int) -> str:
        return f"{quote(tokens[token_id])} ({token_id})"

    claims = [f"{name} has {' and '.join(map(shown, own))}" for name, own in named.items() if own]
    conflict = f"configs of tokenizer {files.name} name different end tokens: {'; '.join(claims)}"
    rivals = {token_id for own in named.values() if end not in own for token_id in own}
    # An ordinary token is a default that was left in config.json. A chat template writes its own end tokens.
    if request.chat_template or rivals.isdisjoint(info.special_tokens.values()):
        files.warnings.append(f"The {conflict}. {shown(end)} is the end token, as in transformers. Correct the other.")
        return
    raise SettingsError(
        f"the {conflict}", f"Name the one at which the model is to stop with --separator, as in --separator {end}."
    )
