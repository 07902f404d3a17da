"""Resolves --encoder_path and the token settings, once, in the launcher."""

import json
from dataclasses import dataclass, replace
from typing import Any

from pipeline.common.errors import (
    FETCH_AGAIN,
    DatasetWarning,
    Problems,
    SettingsError,
    did_you_mean,
    lfs_pointer,
    quote,
)
from pipeline.config import Config
from pipeline.config.in_memory import tokenizer_name
from pipeline.config.values import unescaped
from pipeline.tokenization import checks, rank_files, special_tokens
from pipeline.tokenization.added_tokens import longer_text_warnings
from pipeline.tokenization.backend import OpenedTokenizer, OpenRequest
from pipeline.tokenization.engine import CheckedGigatoken, check_on_probes
from pipeline.tokenization.load import BACKENDS, load_tokenizer
from pipeline.tokenization.locate import locate
from pipeline.tokenization.no_tokenizer import NO_TOKENIZER, Utf8Bytes
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo, TokenizerNeeds
from pipeline.tokenization.tokenizer_files import KINDS_OF_FILE, TokenizerFiles, class_settings

MAX_VOCAB_SIZE = 2**24
_GPT2_END_OF_TEXT = 50256  # the default --separator of other scripts, whatever the tokenizer
_MAX_CONTEXT = 2**26  # transformers writes a huge number for "unknown"
_POSITIONS_START_AT_TWO = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "longformer", "mpnet")

# These change none of our ids, but they change what transformers does with the saved tokenizer.
_COPIED_SETTINGS = {
    "model_max_length": int,
    "padding_side": str,
    "truncation_side": str,
    "clean_up_tokenization_spaces": bool,
    "split_special_tokens": bool,
}


@dataclass(frozen=True)
class PreparedTokenizer:
    """A tokenizer that suits the job's settings, with what workers and users need to load it again."""

    info: TokenizerInfo
    tokenizer: Tokenizer
    tokens: dict[int, str]
    model: bytes  # for `load_tokenizer`
    saved_files: dict[str, bytes]  # NAME.tokenizer/
    warnings: list[DatasetWarning]


def prepare_tokenizer(config: Config, needs: TokenizerNeeds | None = None) -> PreparedTokenizer:
    """Finds and opens the tokenizer, and checks the token settings and the objective's `needs` against it."""
    needs = needs or TokenizerNeeds()
    if not needs.tokens:
        return PreparedTokenizer(NO_TOKENIZER, Utf8Bytes(), tokens={}, model=b"", saved_files={}, warnings=[])
    files = _read_files(config.encoder_path)
    templates = special_tokens.find_templates(files, config.chat_template, needs.chat_template)
    rendered = "\n".join(filter(None, templates)) if needs.chat_template else ""
    request = OpenRequest(files, config, needs, rendered or None)
    opened = _open(request)
    if opened.info.vocab_size > MAX_VOCAB_SIZE:
        raise SettingsError(f"tokenizer {files.name} has ids above {MAX_VOCAB_SIZE:,}", "Check its vocabulary.")
    checks.check_named_tokens_exist(request, opened.info, opened.tokens)
    info = replace(
        opened.info,
        sentinels=special_tokens.find_sentinels(opened.info.special_tokens),
        context=_context(files),
        hub_commit=files.hub_commit,
        chat_template=templates.default,
        tool_chat_template=templates.tool_use,
        template_variables=special_tokens.template_variables(files, opened.info),
        engine=None if config.tokenizer_engine == "default" else config.tokenizer_engine,
    )
    tokenizer = load_tokenizer(opened.model, info, request.parses)
    if isinstance(tokenizer, CheckedGigatoken):
        check_on_probes(tokenizer, info, opened.tokens)

    warnings = list(opened.warnings)
    problems = Problems()
    with problems.gathering():
        info = replace(info, separator=_separator(config, opened, tokenizer) if needs.separator else ())
    with problems.gathering():
        info = replace(info, begin=_begin(config, opened) if needs.separator else ())
    with problems.gathering():
        end = (info.roles["eos"],) if needs.template and "eos" in info.roles else ()
        info = replace(info, pad=_pad(config, opened, info.separator or end))
    with problems.gathering():
        info = replace(info, id_limit=checks.find_id_limit(request, info, opened.tokens))
    with problems.gathering():
        warnings += checks.check_end_tokens(request, info, opened.tokens)
    problems.raise_any()

    if opened.before_adding:
        warnings += longer_text_warnings(opened.before_adding, tokenizer, info.requested)

    saved_files = {
        BACKENDS[info.library].saved_name: opened.saved,
        "tokenizer_config.json": _saved_config(files, opened, info),
    }
    return PreparedTokenizer(info, tokenizer, opened.tokens, opened.model, saved_files, warnings)


def _read_files(encoder_path: str | object) -> TokenizerFiles:
    try:
        files = locate(encoder_path)
    except OSError as error:
        where = error.filename or tokenizer_name(encoder_path)
        raise SettingsError(
            f"tokenizer {where} cannot be read: {error.strerror}", "Check the path and its permissions."
        ) from error
    problem = lfs_pointer(f"tokenizer {files.name}", files.main)
    if problem:
        raise SettingsError(*problem)
    if not files.main.strip():
        raise SettingsError(f"tokenizer {files.name} is an empty file", FETCH_AGAIN)
    return files


def _open(request: OpenRequest) -> OpenedTokenizer:
    files = request.files
    backend = next((backend for backend in BACKENDS.values() if backend.recognises(files)), None)
    if backend is None:
        raise SettingsError(f"tokenizer {files.name} is not a kind of file that we know", KINDS_OF_FILE)
    if request.config.tiktoken_preset and not rank_files.is_tiktoken(files):
        raise SettingsError(
            f"--tiktoken_preset is set, but tokenizer {files.name} is not a tiktoken rank file", "Leave it out."
        )
    try:
        return backend.open(request)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError, RecursionError) as error:
        raise SettingsError(f"tokenizer {files.name} is corrupt: {error!r}", FETCH_AGAIN) from error


def _context(files: TokenizerFiles) -> int | None:
    """The model's number of positions, if a config gives it."""
    lengths = [files.model_config.get(key) for key in ("max_position_embeddings", "n_positions")]
    if type(lengths[0]) is int and files.model_config.get("model_type") in _POSITIONS_START_AT_TWO:
        lengths[0] -= 2
    lengths += [files.tokenizer_config.get(key) for key in ("model_max_length", "max_position_embeddings")]
    return min((length for length in lengths if type(length) is int and 0 < length < _MAX_CONTEXT), default=None)


def _token_id(flag: str, token: int | str, opened: OpenedTokenizer) -> int:
    """The id of a token that a flag gives as an id or as a literal."""
    info = opened.info
    ids = {literal: token_id for token_id, literal in opened.tokens.items()}
    token_id = token if isinstance(token, int) else ids.get(token)
    if token_id is not None and token_id in opened.tokens:
        return token_id
    shown = token if isinstance(token, int) else quote(token)
    raise SettingsError(
        f"--{flag} {shown} is not in the vocabulary of {info.name} (ids 0 to {info.vocab_size - 1})",
        did_you_mean(str(token), info.special_tokens) + _list_special_tokens(info),
    )


def _list_special_tokens(info: TokenizerInfo) -> str:
    special = ", ".join(f"{quote(name)} ({token_id})" for name, token_id in list(info.special_tokens.items())[:8])
    return f"Its special tokens are {special}." if special else "It has no special tokens; --add_tokens can add one."


def _separator(config: Config, opened: OpenedTokenizer, tokenizer: Tokenizer) -> tuple[int, ...]:
    """The ids that end each document: those of --separator, else the tokenizer's end token."""
    separator: list[int] = []
    for token in config.separator:
        text = unescaped(token) if isinstance(token, str) else ""
        white_space_ids = tokenizer.encode([text])[0].tolist() if text.isspace() else []
        separator += white_space_ids or [_token_id("separator", token, opened)]
    info = opened.info
    own_tokens = {*info.special_tokens.values(), *info.added.values()}
    if _GPT2_END_OF_TEXT in config.separator and _GPT2_END_OF_TEXT not in own_tokens:
        raise SettingsError(
            f"--separator {_GPT2_END_OF_TEXT} is GPT-2's end-of-text token, but in {info.name} it is ordinary text",
            "Leave --separator out to use this tokenizer's own. If you mean that text, give the token and not its id.",
        )
    if separator:
        return tuple(separator)
    end = info.roles.get("eos", info.roles.get("sep"))
    if end is None:
        raise SettingsError(
            f"tokenizer {info.name} has no clear end-of-text token to put between documents",
            f"Choose one with --separator, as an id or a token. {_list_special_tokens(info)}",
        )
    return (end,)


def _begin(config: Config, opened: OpenedTokenizer) -> tuple[int, ...]:
    """What starts each document: what the tokenizer's template puts there, else for --bos its begin token."""
    if config.bos is False:
        return ()
    if opened.template_start or config.bos is None:
        return opened.template_start
    info = opened.info
    begin = info.roles.get("bos", info.roles.get("cls"))
    if begin is None:
        raise SettingsError(
            f"--bos is set, but tokenizer {info.name} has no begin token",
            "Leave it out, or name bos_token in a tokenizer_config.json beside the tokenizer.",
        )
    return (begin,)


def _pad(config: Config, opened: OpenedTokenizer, separator: tuple[int, ...]) -> int:
    """The padding id: that of --pad_token, else the tokenizer's own, else the separator's last."""
    if config.pad_token is not None:
        return _token_id("pad_token", config.pad_token, opened)
    roles = opened.info.roles
    return roles.get("pad", separator[-1] if separator else roles.get("sep", 0))


def _saved_config(files: TokenizerFiles, opened: OpenedTokenizer, info: TokenizerInfo) -> bytes:
    """The tokenizer_config.json of NAME.tokenizer/, with which it behaves in transformers as the original does.

    It names a generic class, which takes the saved file as it is. So it spells out what the original's class implied.
    """
    templates = special_tokens.ChatTemplates(info.chat_template, info.tool_chat_template)
    settings = _token_settings(files, opened.tokens, info, templates)
    settings |= class_settings(files, info) | opened.saved_config | _copied_settings(files)
    optional = {
        "tokens_matched_in_text": info.requested or None,
        "max_position_embeddings": info.context,  # for us, since the model's config.json is not saved
        "chat_template": special_tokens.as_setting(templates),
    }
    settings |= {key: value for key, value in optional.items() if value is not None}
    return json.dumps(settings, indent=2).encode()


def _copied_settings(files: TokenizerFiles) -> dict[str, Any]:
    original = {"model_max_length": files.tokenizer_config.get("max_len")} | files.tokenizer_config
    copied = {key: original[key] for key, kind in _COPIED_SETTINGS.items() if type(original.get(key)) is kind}
    inputs = original.get("model_input_names")
    if isinstance(inputs, list) and all(isinstance(name, str) for name in inputs):
        copied["model_input_names"] = inputs
    return copied


def _token_settings(
    files: TokenizerFiles, tokens: dict[int, str], info: TokenizerInfo, templates: special_tokens.ChatTemplates
) -> dict[str, Any]:
    """The settings that name special tokens."""
    settings: dict[str, Any] = {f"{role}_token": tokens[token_id] for role, token_id in info.roles.items()}
    # A token that we only guessed would otherwise become a variable of the template.
    settings = {
        key: token for key, token in settings.items() if key in info.template_variables or not templates.mention(key)
    }
    # transformers would give a new id to a token that the vocabulary lacks.
    known = set(tokens.values())
    settings |= {
        key: token for key, token in info.template_variables.items() if token in known or templates.mention(key)
    }
    # A variable of any other name than *_token is passed on only from this table.
    extra = {key: settings.pop(key) for key in list(settings) if not key.endswith("_token")}
    if extra:
        settings["extra_special_tokens"] = extra
    settings |= {key: None for key, token in special_tokens.named_tokens(files).items() if token is None}
    if tokens.get(info.pad) in info.special_tokens and info.pad not in info.separator:
        settings["pad_token"] = tokens[info.pad]
    others = dict.fromkeys([*special_tokens.unnamed_special(files), *(tokens[token_id] for token_id in info.sentinels)])
    others_in_use = [token for token in others if token in info.special_tokens]
    if others_in_use:
        settings["additional_special_tokens"] = others_in_use
    return settings
