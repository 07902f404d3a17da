"""The backend for Hugging Face's tokenizers 1.x, 0.22 and 0.23: `tokenizer.json`, and files that stand for one."""

import array
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
import tokenizers

from pipeline.common.errors import FETCH_AGAIN, SettingsError
from pipeline.common.hashing import content_digest
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.config import Config
from pipeline.tokenization import special_tokens, specs
from pipeline.tokenization.added_tokens import add_tokens, requested_tokens
from pipeline.tokenization.backend import Backend, OpenedTokenizer, OpenRequest
from pipeline.tokenization.formats import is_spec_format, read_spec
from pipeline.tokenization.tokenizer import Slot, Template, TokenizerInfo
from pipeline.tokenization.tokenizer_files import TokenizerFiles, template_of_class

_IS_VERSION_1 = hasattr(tokenizers.Tokenizer, "compile")
_SHORT_TOKENS = 28  # up to here, a list of ids is quicker to get than an array
_BARE_VOCABULARIES = ("vocab.json", "encoder.json", "vocab.txt")
# Text on which the usual rules for normalising and splitting differ.
_PROBE = "The CAFE\u0301's  1234567 ﬁles:\n\n    12 f(x).\n\tself._name = a/b; I'LL pay $2,019.50 in 東京!  \n"


class HuggingFaceTokenizer:
    """The `Tokenizer` for a spec.

    For each special token's id, `literals` has its usual text, and `spellings` the text that this spec matches.
    """

    def __init__(self, spec: bytes, spellings: dict[int, str], literals: dict[int, str], parses: bool) -> None:
        tokenizer: Any = tokenizers.Tokenizer.from_str(spec.decode())
        self._tokenizer = tokenizer.compile() if _IS_VERSION_1 else tokenizer
        self._spellings = spellings
        self._literals = literals
        self._parses = parses
        self._literal_by_spelling = {spelling: literals[token_id] for token_id, spelling in spellings.items()}
        self._any_spelling = re.compile("|".join(map(re.escape, self._literal_by_spelling)) or "(?!)")
        if _IS_VERSION_1:
            tokenizers.set_max_threads(1)
        else:
            self._tokenizer.encode_special_tokens = not parses

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        return self._ids(texts, self._parses, dtype)

    def encode_mixed(self, items: Sequence[str | int]) -> Array:
        # As one text, since what comes next to a special token may depend on it.
        (encoding,) = self._encodings([self.spelled(items)], parse=True)
        return np.array(np.from_dlpack(encoding.ids_dlpack) if _IS_VERSION_1 else encoding.ids, np.uint32)

    def spelled(self, items: Sequence[str | int]) -> str:
        """Joins texts and special tokens into the one text that the spec parses back into them."""
        return "".join([item if isinstance(item, str) else self._spellings[item] for item in items])

    def encode_with_template(self, text: str) -> list[int]:
        """The ids with the begin and end tokens that the spec's post-processor adds."""
        return list(self._tokenizer.encode(text).ids)

    def template(self) -> Template:
        """The template of the spec's post-processor, as it shows on one text and on a pair."""
        text = self.encode(["a"])[0].tolist()
        single = self._tokenizer.encode("a")
        pair = self._tokenizer.encode(("a", "a")) if _IS_VERSION_1 else self._tokenizer.encode("a", "a")
        return Template(
            _slots_around(text, 1, single.ids, single.type_ids), _slots_around(text, 2, pair.ids, pair.type_ids)
        )

    def decode(self, ids: Sequence[int]) -> str:
        text = self._tokenizer.decode(list(ids), skip_special_tokens=False)
        return self._any_spelling.sub(lambda found: self._literal_by_spelling[found[0]], text)

    def vocabulary(self) -> dict[int, str]:
        tokens = {token_id: token for token, token_id in self._tokenizer.get_vocab().items()}
        if _IS_VERSION_1:  # which also lists a byte-level spelling of each added token that the model holds
            tokens |= {token_id: added.content for token_id, added in self._tokenizer.added_tokens.items()}
        return tokens | self._literals

    @functools.cached_property
    def _parsing_copy(self) -> Any:
        """A second tokenizer, since in the old library parsing is a state of the tokenizer, which threads share."""
        return tokenizers.Tokenizer.from_str(self._tokenizer.to_str())

    def _ids(self, texts: Sequence[str], parse: bool, dtype: Any) -> Ragged:
        encodings = self._encodings(texts, parse)
        offsets = offsets_of(list(map(len, encodings)))
        if _IS_VERSION_1 and offsets[-1] > _SHORT_TOKENS * len(encodings):
            return Ragged.of([np.from_dlpack(encoding.ids_dlpack) for encoding in encodings], dtype)
        ids = array.array("I")
        for encoding in encodings:
            ids.fromlist(encoding.ids)
        return Ragged(np.array(ids, np.uint32).astype(dtype, copy=False), offsets)

    def _encodings(self, texts: Sequence[str], parse: bool) -> Any:
        try:
            if _IS_VERSION_1:
                return self._tokenizer.encode_batch(texts, add_special_tokens=False, encode_special_tokens=not parse)
            # One text at a time, because the old library spreads a batch over every core.
            encode = (self._tokenizer if parse == self._parses else self._parsing_copy).encode_batch_fast
            return [encode([text], add_special_tokens=False)[0] for text in texts]
        except MemoryError:
            raise
        except Exception as error:  # the old library raises nothing narrower
            raise SettingsError(
                f"the tokenizer cannot encode this corpus: {error}", "Give it an unknown token, or byte fallback."
            ) from error


def _slots_around(text: list[int], copies: int, ids: list[int], segment_ids: Sequence[int]) -> tuple[Slot, ...]:
    """The slots that made `ids` out of one or two copies of `text`."""
    slots = []
    position = 0
    while position < len(ids):
        is_text = bool(text) and ids[position : position + len(text)] == text
        slots.append(Slot(None if is_text else ids[position], segment_ids[position]))
        position += len(text) if is_text else 1
    if sum(slot.token is None for slot in slots) != copies:
        raise SettingsError(
            "the tokenizer's template does not hold each text once", "Check the post_processor in its tokenizer.json."
        )
    return tuple(slots)


def _hidden_name(token_id: int, digest: str) -> str:
    """A name for a special token that no corpus holds, so that no text can give its id.

    It is lower-case ASCII between brackets, so that a normaliser keeps it distinct from other text.
    """
    return f"<|control{token_id}x{digest[:24]}|>"


def _load(model: bytes, info: TokenizerInfo, parses: bool) -> HuggingFaceTokenizer:
    literals = {token_id: literal for literal, token_id in info.special_tokens.items()}
    spellings = literals if parses else {token_id: _hidden_name(token_id, info.digest) for token_id in literals}
    return HuggingFaceTokenizer(model, spellings, literals, parses)


def _open(request: OpenRequest) -> OpenedTokenizer:
    files = request.files
    config = request.config
    spec = read_spec(files, config)
    sides = specs.remove_padding_and_truncation(spec)
    original = _load_unchanged(spec, files)
    _check_against_json(original, files, config)
    ids = {token: token_id for token_id, token in original.vocabulary().items()}
    _mark_special(spec, files, ids)
    # This class takes the file as it is, where transformers' model classes rebuild parts of it.
    saved_config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast", **sides}
    if request.needs.words and (spec.get("pre_tokenizer") or {}).get("type") == "ByteLevel":
        # A word then gets the tokens that it has inside a sentence, as in transformers' run_ner.py.
        spec["pre_tokenizer"] = spec["pre_tokenizer"] | {"add_prefix_space": True}
        saved_config["add_prefix_space"] = True
    own_special = specs.added_ids(spec, ids, special=True)

    requested = requested_tokens(config.add_tokens)
    if requested:
        add_tokens(spec, ids, requested, config.reuse_unused_tokens, request.placed_tokens())
    special = specs.added_ids(spec, ids, special=True)

    unknown = spec["model"].get("unk_id", ids.get(spec["model"].get("unk_token")))
    roles = special_tokens.find_roles(files, ids, own_special, _roles_in_spec(spec, ids, unknown))
    plain = original.encode(["a"])[0].tolist()
    templated = original.encode_with_template("a")
    start = tuple(itertools.takewhile(lambda token_id: token_id not in plain, templated)) if plain else ()
    if start and not {"bos", "cls"} & roles.keys():
        roles["bos"] = templated[0]
    if templated[-1:] != plain[-1:] and not {"eos", "sep"} & roles.keys():
        roles["eos"] = templated[-1]

    tokens = {token_id: token for token, token_id in ids.items()}
    model = saved = orjson.dumps(spec)
    if templated != plain:
        template = original.template() if request.needs.template else Template()
    else:
        template = template_of_class(files, roles)
        start = template.start_ids
        if template.added(1):
            saved = orjson.dumps(spec | {"post_processor": specs.post_processor(template, tokens)})

    info = TokenizerInfo(
        name=files.name,
        kind=specs.model_kind(spec),
        library=BACKEND.name,
        digest=content_digest(model).hex(),
        vocab_size=max(ids.values()) + 1,
        roles=roles,
        special_tokens=special,
        added=specs.added_ids(spec, ids, special=False),
        requested=tuple(token for token in requested if token not in special),
        unknown=unknown,
        missing_bytes=specs.missing_bytes(spec),
        template_begins=bool(start),
        template=template if request.needs.template else Template(),
    )
    hidden = {literal: _hidden_name(token_id, info.digest) for literal, token_id in special.items()}
    return OpenedTokenizer(
        info=info,
        tokens=tokens,
        model=model if request.parses else orjson.dumps(specs.with_tokens_renamed(spec, hidden)),
        saved=saved,
        template_start=start,
        saved_config=saved_config,
        before_adding=original if requested else None,
    )


def _load_unchanged(spec: specs.Spec, files: TokenizerFiles) -> HuggingFaceTokenizer:
    try:
        return HuggingFaceTokenizer(orjson.dumps(spec), {}, {}, parses=True)
    except Exception as error:  # the old library raises nothing narrower
        fix = "It was saved by tokenizers 1.x: upgrade." if "version" in str(error) else FETCH_AGAIN
        raise SettingsError(f"tokenizer {files.name} cannot be loaded: {error}", fix) from error


def _check_against_json(tokenizer: HuggingFaceTokenizer, files: TokenizerFiles, config: Config) -> None:
    """Refuses a bare vocabulary that gives other ids than the tokenizer.json beside it, which is the model's own."""
    if "tokenizer.json" not in files.companions or files.main_name.lower() not in _BARE_VOCABULARIES:
        return
    beside = replace(files, main_name="tokenizer.json", main=files.companions["tokenizer.json"])
    if not is_spec_format(beside):
        return
    spec = read_spec(beside, config)
    specs.remove_padding_and_truncation(spec)
    models_own = _load_unchanged(spec, beside)
    if not np.array_equal(tokenizer.encode([_PROBE])[0], models_own.encode([_PROBE])[0]):
        raise SettingsError(
            f"tokenizer {files.name} gives other ids than the tokenizer.json beside it, which is the model's own",
            "Give the folder as --encoder_path.",
        )


def _roles_in_spec(spec: specs.Spec, ids: dict[str, int], unknown: int | None) -> dict[str, int]:
    named = spec.get("role_to_token") or {}
    roles = {key.removesuffix("_token"): ids.get(token) for key, token in named.items()} | {"unk": unknown}
    return {role: token_id for role, token_id in roles.items() if token_id is not None}


def _mark_special(spec: specs.Spec, files: TokenizerFiles, ids: dict[str, int]) -> None:
    """Marks tokens as special: those that the configs call so, and names like `<pad>` that no merge makes."""
    entries = {entry["content"]: entry for entry in spec["added_tokens"]}
    conventional = {token for token in ids if token in special_tokens.CONVENTIONAL or token.startswith("<extra_id_")}
    unmarked = conventional - entries.keys()
    if unmarked:
        unmarked -= {"".join(pair) for pair in specs.merge_pairs(spec)}
    matched_in_text = set(files.tokenizer_config.get("tokens_matched_in_text") or ())
    for token in sorted((unmarked | special_tokens.declared_special(files)) & ids.keys() - matched_in_text):
        if token in entries:
            entries[token]["special"] = True
        elif re.fullmatch(r"[<\[].+[>\]]", token):  # a config may name "!" or a line break as its padding
            spec["added_tokens"].append(specs.added_token(ids[token], token, special=True))


@contextmanager
def _thread_limit_restored() -> Iterator[None]:
    before = tokenizers.get_max_threads() if _IS_VERSION_1 else None
    try:
        yield
    finally:
        if _IS_VERSION_1:
            tokenizers.set_max_threads(before)


BACKEND = Backend(
    name="tokenizers",
    saved_name="tokenizer.json",
    recognises=is_spec_format,
    open=_open,
    load=_load,
    thread_limit_restored=_thread_limit_restored,
)
