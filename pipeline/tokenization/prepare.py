"""Resolves --encoder_path and the token settings, once, in the launcher."""

import re
from dataclasses import dataclass, replace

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
from pipeline.tokenization import special_tokens
from pipeline.tokenization.added_tokens import longer_text_warning
from pipeline.tokenization.backends import BACKENDS
from pipeline.tokenization.backends.base import OpenedTokenizer, OpenRequest
from pipeline.tokenization.engine import CheckedGigatoken, check_on_probes
from pipeline.tokenization.formats import tiktoken_file
from pipeline.tokenization.load import load_tokenizer
from pipeline.tokenization.locate import locate
from pipeline.tokenization.model_size import find_id_limit
from pipeline.tokenization.saved_config import saved_config
from pipeline.tokenization.special_tokens import find_sentinels
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo, TokenizerNeeds
from pipeline.tokenization.tokenizer_files import KINDS_OF_FILE, TokenizerFiles

MAX_VOCAB_SIZE = 2**24
_GPT2_END_OF_TEXT = 50256  # the default --separator of other scripts, whatever the tokenizer
_MAX_CONTEXT = 2**26  # transformers writes a huge number for "unknown"
_POSITIONS_START_AT_TWO = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "longformer", "mpnet")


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
    files = _read_files(config.encoder_path)
    templates = special_tokens.find_templates(files, config.chat_template, needs.chat_template)
    rendered = "\n".join(filter(None, templates)) if needs.chat_template else ""
    request = OpenRequest(files, config, needs, rendered or None)
    opened = _open(request)
    if opened.info.vocab_size > MAX_VOCAB_SIZE:
        raise SettingsError(f"tokenizer {files.name} has ids above {MAX_VOCAB_SIZE:,}", "Check its vocabulary.")
    check_named_tokens_exist(request, opened.info, opened.tokens)
    info = replace(
        opened.info,
        sentinels=find_sentinels(opened.info.special_tokens),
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

    problems = Problems()
    with problems.gathering():
        info = replace(info, separator=_separator(config, opened, tokenizer) if needs.separator else ())
    with problems.gathering():
        info = replace(info, begin=_begin(config, opened) if needs.separator else ())
    with problems.gathering():
        end = (info.roles["eos"],) if needs.template and "eos" in info.roles else ()
        info = replace(info, pad=_pad(config, opened, info.separator or end))
    with problems.gathering():
        info = replace(info, id_limit=find_id_limit(request, info, opened.tokens))
    with problems.gathering():
        check_end_tokens(request, info, opened.tokens)
    problems.raise_any()

    messages: list[str | None] = [*files.warnings]
    if opened.before_adding:
        messages.append(longer_text_warning(opened.before_adding, tokenizer, info.requested))
    warnings = [DatasetWarning(message) for message in messages if message]

    saved_files = {
        BACKENDS[info.library].saved_name: opened.saved,
        "tokenizer_config.json": saved_config(files, opened, info),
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
    if problem := lfs_pointer(f"tokenizer {files.name}", files.main):
        raise SettingsError(*problem)
    if not files.main.strip():
        raise SettingsError(f"tokenizer {files.name} is an empty file", FETCH_AGAIN)
    return files


def _open(request: OpenRequest) -> OpenedTokenizer:
    files = request.files
    backend = next((backend for backend in BACKENDS.values() if backend.recognises(files)), None)
    if backend is None:
        raise SettingsError(f"tokenizer {files.name} is not a kind of file that we know", KINDS_OF_FILE)
    if request.config.tiktoken_preset and not tiktoken_file.recognises(files):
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
    if config.pad_token is not None:
        return _token_id("pad_token", config.pad_token, opened)
    roles = opened.info.roles
    return roles.get("pad", separator[-1] if separator else roles.get("sep", 0))
