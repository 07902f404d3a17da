"""Resolves --encoder_path and the token settings, once, in the launcher."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from pipeline import storage
from pipeline.config import Config
from pipeline.errors import FETCH_AGAIN, Problems, SettingsError, did_you_mean, lfs_pointer, plural, quote
from pipeline.settings.values import unescaped
from pipeline.tokenization.load import load_tokenizer
from pipeline.tokenization.locate import TokenizerFiles, locate
from pipeline.tokenization.open_json import open_json
from pipeline.tokenization.opened import Opened
from pipeline.tokenization.roles import find_sentinels
from pipeline.tokenizer import Tokenizer, TokenizerInfo

MAX_VOCAB_SIZE = 2**24


@dataclass(frozen=True)
class PreparedTokenizer:
    info: TokenizerInfo
    tokenizer: Tokenizer
    tokens: dict[int, str]
    model: bytes  # for `load_tokenizer`
    saved_files: dict[str, bytes]  # NAME.tokenizer/


def prepare_tokenizer(config: Config) -> PreparedTokenizer:
    try:
        files = locate(config.encoder_path)
    except OSError as error:
        where = error.filename or config.encoder_path
        raise SettingsError(
            f"tokenizer {where} cannot be read: {error.strerror}", "Check the path and its permissions."
        ) from error
    template = _chat_template(files, config)
    opened = _open(files, config, template)
    if opened.info.vocab_size > MAX_VOCAB_SIZE:
        raise SettingsError(f"tokenizer {files.name} has ids above {MAX_VOCAB_SIZE:,}", "Check its vocabulary.")
    encoder = load_tokenizer(opened.model, opened.info, config.on_special_token == "parse")
    problems, info = Problems(), opened.info
    info = replace(info, sentinels=find_sentinels(info.special_tokens), context=_context(files), chat_template=template)
    with problems.gathering():
        info = replace(info, separator=_separator(config, opened, encoder))
    with problems.gathering():
        info = replace(info, begin=_begin(info) if config.bos else ())
    with problems.gathering():
        usual = info.roles.get("pad", info.separator[-1] if info.separator else info.roles.get("sep", 0))
        info = replace(
            info, pad=usual if config.pad_token is None else _token_id("pad_token", config.pad_token, opened)
        )
    with problems.gathering():
        _check_model_size(config, files, info, opened.tokens)
    problems.raise_any()
    main_file = "tokenizer.json" if info.library == "tokenizers" else "tokenizer.model"
    saved = {main_file: opened.saved, "tokenizer_config.json": _saved_settings(info, opened.tokens)}
    return PreparedTokenizer(info, encoder, opened.tokens, opened.model, saved)


def _open(files: TokenizerFiles, config: Config, chat_template: str | None) -> Opened:
    if problem := lfs_pointer(f"tokenizer {files.name}", files.main):
        raise SettingsError(*problem)
    if not files.main.strip():
        raise SettingsError(f"tokenizer {files.name} is an empty file", FETCH_AGAIN)
    # A model starts with its first piece: field 1, whose own first field is the text.
    if re.match(rb"\n[\x01-\x7f]\n", files.main) and not files.main_name.endswith((".json", ".txt")):
        from pipeline.tokenization.open_sentencepiece import open_sentencepiece

        return open_sentencepiece(files, config)
    try:
        return open_json(files, config, chat_template)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise SettingsError(f"tokenizer {files.name} is corrupt: {error!r}", FETCH_AGAIN) from error


def _token_id(flag: str, token: int | str, opened: Opened) -> int:
    info = opened.info
    ids = {name: token_id for token_id, name in opened.tokens.items()}
    if (token_id := token if isinstance(token, int) else ids.get(token)) in opened.tokens:
        return int(token_id or 0)
    fix = did_you_mean(str(token), info.special_tokens) + _special_tokens(info)
    shown = token if isinstance(token, int) else quote(token)
    raise SettingsError(
        f"--{flag} {shown} is not in the vocabulary of {info.name} (ids 0 to {info.vocab_size - 1})", fix
    )


def _special_tokens(info: TokenizerInfo) -> str:
    special = ", ".join(f"{quote(name)} ({token_id})" for name, token_id in list(info.special_tokens.items())[:8])
    return f"Its special tokens are {special}." if special else "It has no special tokens; --add_tokens can add one."


def _separator(config: Config, opened: Opened, encoder: Tokenizer) -> tuple[int, ...]:
    if config.objective == "mlm":
        return ()
    separator: list[int] = []
    for token in config.separator:
        spaces = encoder.encode([unescaped(token)])[0] if isinstance(token, str) and unescaped(token).isspace() else ()
        separator += map(int, spaces) if len(spaces) else [_token_id("separator", token, opened)]
    info = opened.info
    if not separator and not {"eos", "sep"} & info.roles.keys():
        raise SettingsError(
            f"tokenizer {info.name} has no clear end-of-text token to put between documents",
            f"Choose one with --separator, as an id or a token. {_special_tokens(info)}",
        )
    return tuple(separator) or (info.roles["eos" if "eos" in info.roles else "sep"],)


def _begin(info: TokenizerInfo) -> tuple[int]:
    if not {"bos", "cls"} & info.roles.keys():
        raise SettingsError(
            f"--bos is set, but tokenizer {info.name} has no begin token",
            "Leave --bos out, or name bos_token in a tokenizer_config.json beside the tokenizer.",
        )
    return (info.roles["bos" if "bos" in info.roles else "cls"],)


def _model_config(files: TokenizerFiles) -> dict[str, Any]:
    config = files.settings("config.json")
    return config | config["text_config"] if isinstance(config.get("text_config"), dict) else config


def _context(files: TokenizerFiles) -> int | None:
    lengths = [_model_config(files).get(key) for key in ("max_position_embeddings", "n_positions")]
    lengths.append(files.settings("tokenizer_config.json").get("model_max_length"))
    return min((length for length in lengths if type(length) is int and 0 < length < 2**26), default=None)


def _chat_template(files: TokenizerFiles, config: Config) -> str | None:
    if config.chat_template and config.chat_template.endswith(".json"):
        raise SettingsError(
            f"--chat_template {quote(config.chat_template)} is JSON, not a Jinja file",
            "A tokenizer's own template is used by default. For another, save its text in a file.",
        )
    if config.chat_template:
        try:
            return storage.read_bytes(config.chat_template).decode("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8")
            raise SettingsError(
                f"--chat_template {quote(config.chat_template)} cannot be read: {reason}", "Give a Jinja file's path."
            ) from error
    if "chat_template.jinja" in files.companions:
        return files.companions["chat_template.jinja"].decode("utf-8-sig", "replace")
    template = files.settings("tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        template = next((named.get("template") for named in template if named.get("name") == "default"), None)
    return template if isinstance(template, str) else None


def _check_model_size(config: Config, files: TokenizerFiles, info: TokenizerInfo, tokens: dict[int, str]) -> None:
    size = config.model_vocab_size or _model_config(files).get("vocab_size")
    if type(size) is not int or info.vocab_size <= size:
        return
    never_written = set(info.special_tokens.values()) - {*info.separator, *info.begin, info.pad, info.unknown}
    if config.objective != "lm" or config.on_special_token == "parse":
        never_written = set()
    outside = [token_id for token_id in sorted(tokens) if token_id >= size and token_id not in never_written]
    if not outside:
        return
    named = ", ".join(f"{quote(tokens[token_id])} ({token_id})" for token_id in outside[:8])
    origin = "--model_vocab_size" if config.model_vocab_size else "config.json"
    reuse = "; or pass --reuse_unused_tokens, which uses BERT's [unusedN] slots" if config.add_tokens else ""
    raise SettingsError(
        f"the model's vocabulary has {size} ids ({origin}), "
        f"and {plural(len(outside), 'token')} would fall outside it: {named}{', …' if outside[8:] else ''}",
        f"Resize the model's embedding to {info.vocab_size} rows and pass --model_vocab_size {info.vocab_size}{reuse}.",
    )


def _saved_settings(info: TokenizerInfo, tokens: dict[int, str]) -> bytes:
    """With a class that takes the file as it is: transformers' model classes rebuild parts of a tokenizer."""
    settings: dict[str, Any] = {f"{role}_token": tokens[token_id] for role, token_id in info.roles.items()}
    if tokens.get(info.pad) in info.special_tokens and info.pad not in info.separator:
        settings["pad_token"] = tokens[info.pad]
    if info.library == "tokenizers":
        settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "tokens_matched_in_text": info.requested or None}
    else:
        declared = {token_id: {"content": name, "special": True} for name, token_id in info.special_tokens.items()}
        settings |= {"tokenizer_class": "SentencePieceBackend", "added_tokens_decoder": declared}
        settings["add_bos_token"] = info.template_begins or None
    settings |= {"model_max_length": info.context, "chat_template": info.chat_template}
    return json.dumps({key: value for key, value in settings.items() if value is not None}, indent=2).encode()
