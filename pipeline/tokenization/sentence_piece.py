"""The backend for a SentencePiece `.model`."""

import enum
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import sentencepiece

from pipeline.common.errors import FETCH_AGAIN, DatasetWarning, SettingsError, quote
from pipeline.common.hashing import content_digest
from pipeline.common.ragged import Array, Ragged
from pipeline.tokenization import special_tokens, specs
from pipeline.tokenization.added_tokens import check_unused_slots, requested_tokens
from pipeline.tokenization.backend import Backend, OpenedTokenizer, OpenRequest
from pipeline.tokenization.tokenizer import TEXT, Template, TokenizerInfo
from pipeline.tokenization.tokenizer_files import (
    TokenizerFiles,
    class_family,
    is_loaded_as_generic,
    template_of_class,
    tokenizer_class,
)

_RENUMBERING = (
    *("Bartpho", "Camembert", "LayoutXLM", "M2M100", "Marian", "MBart", "MBart50", "MLuke", "Nllb", "Pegasus"),
    *("PLBart", "SeamlessM4T", "Speech2Text", "XGLM", "XLMRoberta"),
)
_REWRITING = ("Albert", "BertJapanese", "Cpm", "GPTSw3", "RemBert", "Siglip", "XLNet")
_LLAMA_CLASSES = ("LlamaTokenizer", "CodeLlamaTokenizer")
_GENERIC_CLASSES = (None, "PreTrainedTokenizer", "TokenizersBackend")

_T5_ROLES = {"eos": 1, "pad": 0, "unk": 2}
_T5_SENTINELS = 100
_SPACES = (" ", "▁")

# For a saved tokenizer_config.json: settings with which both we and transformers find the same rule again.
_SETTINGS_BY_SPACE_PREFIX: dict[str | None, dict[str, Any]] = {
    None: {"tokenizer_class": "SentencePieceBackend"},
    "first": {"tokenizer_class": "TokenizersBackend", "legacy": False},
    "always": {"tokenizer_class": "LlamaTokenizer", "legacy": True},
}


class SentencePieceTokenizer:
    """The `Tokenizer` for a SentencePiece model.

    `literals` are the special tokens by id. Some, such as T5's sentinels, lie past the model's own pieces.

    Left to itself, a model puts a space before every stretch of text. With a `space_prefix`, it follows transformers
    instead: only a stretch that has none gets one, and with "first" only at the start of the sequence.
    """

    def __init__(self, model: bytes, literals: dict[int, str], parses: bool, space_prefix: str | None = None) -> None:
        self._model = model
        self._space_prefix = space_prefix
        self._processor: Any = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._literals = literals
        # The library matches user-defined pieces itself, and control pieces never.
        self._parsed = {text: token_id for token_id, text in literals.items() if parses and self._is_control(token_id)}
        longest_first = sorted(self._parsed, key=len, reverse=True)
        self._splitter = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def _is_control(self, token_id: int) -> bool:
        processor = self._processor
        return bool(token_id >= len(processor) or processor.is_control(token_id) or processor.is_unknown(token_id))

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        if self._parsed and any(map(self._splitter.search, texts)):
            divided = ([self._parsed.get(item, item) for item in self._splitter.split(text)] for text in texts)
            return Ragged.of([self.encode_mixed(items) for items in divided], dtype)
        ids = self._processor.encode(list(texts), out_type="numpy", num_threads=1) if texts else []
        if self._space_prefix:
            for index, text in enumerate(texts):
                if text.startswith(_SPACES):
                    ids[index] = np.array(self._encode_text(text, is_first=True), np.uint32)
        return Ragged.of(ids, dtype)

    def encode_mixed(self, items: Sequence[str | int]) -> Array:
        ids: list[Any] = []
        for is_text, run in itertools.groupby(items, lambda item: isinstance(item, str)):
            members = list(run)
            ids += self._encode_text("".join(map(str, members)), is_first=not ids) if is_text else members
        return np.array(ids, np.uint32)

    def _encode_text(self, text: str, is_first: bool) -> Any:
        if self._space_prefix is None:
            return self._processor.encode(text)
        if text in _SPACES or (self._space_prefix == "first" and not is_first):
            return self._processor_without_space.encode(text)
        # The model's own space takes the place of one that the text starts with.
        return self._processor.encode(text[1:] if text.startswith(_SPACES) else text)

    @functools.cached_property
    def _processor_without_space(self) -> Any:
        return sentencepiece.SentencePieceProcessor(model_proto=_without_added_space(self._model))

    def decode(self, ids: Sequence[int]) -> str:
        size = len(self._processor)
        texts: list[str] = []
        for is_special, run in itertools.groupby(ids, lambda token_id: token_id in self._literals or token_id >= size):
            if is_special:
                texts += [self._literals.get(token_id, "") for token_id in run]
            else:
                # A space is taken off only where encoding puts one.
                has_no_space = texts and self._space_prefix == "first"
                texts.append((self._processor_without_space if has_no_space else self._processor).decode(list(run)))
        return "".join(texts)

    def vocabulary(self) -> dict[int, str]:
        pieces = self._processor.id_to_piece(list(range(len(self._processor))))
        return dict(enumerate(pieces)) | self._literals


def _recognises(files: TokenizerFiles) -> bool:
    # A model starts with its first piece: field 1, whose own first field is the text.
    return bool(re.match(rb"\n[\x01-\x7f]\n", files.main)) and not files.main_name.endswith((".json", ".txt"))


def _load(model: bytes, info: TokenizerInfo, parses: bool) -> SentencePieceTokenizer:
    literals = {token_id: literal for literal, token_id in info.special_tokens.items()}
    return SentencePieceTokenizer(model, literals, parses, info.space_prefix)


def _open(request: OpenRequest) -> OpenedTokenizer:
    files = request.files
    try:
        processor = sentencepiece.SentencePieceProcessor(model_proto=files.main)
        proto = _parse_model(files.main)
    except (RuntimeError, OSError, ValueError) as error:
        raise SettingsError(
            f"tokenizer {files.name} is a corrupt or cut-off SentencePiece model", FETCH_AGAIN
        ) from error
    _check_is_whole_tokenizer(files, [piece.piece for piece in proto.pieces])

    own_ids = {"bos": processor.bos_id(), "eos": processor.eos_id(), "pad": processor.pad_id()}
    own_ids["unk"] = processor.unk_id()
    own_roles = {role: token_id for role, token_id in own_ids.items() if token_id >= 0}
    special = _find_special_tokens(files, proto, is_t5=own_roles == _T5_ROLES and request.needs.sentinels)

    saved = files.main
    requested = requested_tokens(request.config.add_tokens)
    added: dict[str, int] = {}
    if requested:
        added = _add_pieces(proto, special, requested, request.config.reuse_unused_tokens, request.placed_tokens())
        saved = proto.SerializeToString()
    space_prefix = _find_space_prefix(files) if _adds_space(proto) else None
    if space_prefix == "never":
        saved = _without_added_space(saved)
        proto = _parse_model(saved)
        space_prefix = None

    pieces = {token_id: piece.piece for token_id, piece in enumerate(proto.pieces)}
    ids = {piece: token_id for token_id, piece in pieces.items()} | special
    tokens = pieces | {token_id: literal for literal, token_id in special.items()}
    if not request.parses:
        for token_id in special.values():
            if token_id in pieces and proto.pieces[token_id].type != _PieceType.UNKNOWN:
                proto.pieces[token_id].type = _PieceType.CONTROL

    roles = special_tokens.find_roles(files, ids, special, own_roles)
    template = template_of_class(files, roles)
    start = template.start_ids
    info = TokenizerInfo(
        name=files.name,
        kind=_model_kind(proto),
        library=BACKEND.name,
        digest=content_digest(saved + repr(special).encode() + (space_prefix or "").encode()).hex(),
        vocab_size=max(tokens) + 1,
        roles=roles,
        special_tokens=special,
        added=added,
        requested=tuple(added),
        unknown=own_ids["unk"],
        template_begins=bool(start),
        template=template if request.needs.template else Template(),
        space_prefix=space_prefix,
    )
    before_adding = SentencePieceTokenizer(files.main, {}, False, space_prefix) if requested else None
    saved_config = _saved_config(info) | _template_settings(template)
    warnings = []
    if files.json_object("tokenizer.json"):
        caveat = "The tokenizer.json beside it may spell some texts otherwise."
        warnings.append(DatasetWarning(f"{files.name} gives SentencePiece's ids. {caveat}"))
    return OpenedTokenizer(info, tokens, proto.SerializeToString(), saved, start, saved_config, before_adding, warnings)


def _check_is_whole_tokenizer(files: TokenizerFiles, pieces: list[str]) -> None:
    """Refuses a model whose class does more than run SentencePiece."""
    family = class_family(files)
    beside = files.json_object("tokenizer.json")
    models_own = specs.model_vocabulary(beside) if "model" in beside else {}
    if family in _RENUMBERING or any(models_own.get(piece, at) != at for at, piece in enumerate(pieces)):
        what = "numbers its tokens differently from its SentencePiece file"
    elif family in _REWRITING or files.tokenizer_config.get("do_lower_case"):
        what = "rewrites text before its SentencePiece file sees it"
    else:
        return
    raise SettingsError(
        f"the model beside {files.name} {what}",
        "Use the model's tokenizer.json. For SentencePiece's own ids, copy the .model file to another folder.",
    )


def _find_space_prefix(files: TokenizerFiles) -> str | None:
    """Which stretches of text between special tokens get a space before them: "first", "always" or "never".

    None leaves it to the model.
    """
    settings = files.tokenizer_config
    name = tokenizer_class(files)
    if name in _LLAMA_CLASSES and not is_loaded_as_generic(files):
        if settings.get("add_prefix_space") is False:
            return "never"
        return "always" if settings.get("legacy") else "first"
    if settings.get("legacy", True):
        return None
    if name == "SentencePieceBackend":
        return "never"
    return "first" if name in (*_LLAMA_CLASSES, *_GENERIC_CLASSES) else None


def _find_special_tokens(files: TokenizerFiles, proto: Any, is_t5: bool) -> dict[str, int]:
    """The special tokens among the model's pieces, and those that the configs put after them."""
    declared = specs.declared_tokens(files)
    names = special_tokens.declared_special(files) | special_tokens.CONVENTIONAL
    names |= {entry["content"] for entry in declared if entry["special"]}
    names -= set(files.tokenizer_config.get("tokens_matched_in_text") or ())
    special = {}
    for token_id, piece in enumerate(proto.pieces):
        if sentinel := special_tokens.SENTINEL.fullmatch(piece.piece):
            special[sentinel[1]] = token_id
        elif piece.type in (_PieceType.CONTROL, _PieceType.UNKNOWN) or (piece.piece in names and len(piece.piece) > 2):
            special[piece.piece] = token_id

    size = len(proto.pieces)
    if "<extra_id_0>" not in special:
        # T5 keeps its sentinels past the pieces, counting down.
        count = files.tokenizer_config.get("extra_ids") or (_T5_SENTINELS if is_t5 else 0)
        special |= {f"<extra_id_{index}>": size + count - 1 - index for index in range(count)}
    for entry in declared:
        if entry["id"] >= size and entry["content"] in names:
            special[entry["content"]] = entry["id"]
        elif entry["id"] >= size and entry["content"] not in special:
            raise SettingsError(
                f"tokenizer {files.name} has added tokens, such as {quote(entry['content'])}, "
                "which SentencePiece cannot match",
                "Save it as a tokenizer.json with transformers, and use that.",
            )
    return special


def _add_pieces(
    proto: Any, special: dict[str, int], tokens: list[str], reuse_unused: bool, placed: set[object]
) -> dict[str, int]:
    """Adds tokens to a model, and returns the ids of those that are matched in text.

    `special` is updated: a new token that is in `placed` joins it, and any other requested token leaves it.
    """
    # New ids come after the special tokens that only a config knew of, such as T5's sentinels.
    literals = {token_id: literal for literal, token_id in special.items()}
    for token_id in range(len(proto.pieces), max(literals, default=0) + 1):
        kind = _PieceType.CONTROL if token_id in literals else _PieceType.UNUSED
        proto.pieces.add(piece=literals.get(token_id, f"<unused_id_{token_id}>"), type=kind)
    ids = {piece.piece: token_id for token_id, piece in enumerate(proto.pieces)} | special
    if reuse_unused:
        check_unused_slots(0, [token for token in tokens if token not in ids])
    added = {}
    for token in tokens:
        spelling = token.replace(" ", "▁")
        if spelling not in ids:
            ids[spelling] = len(proto.pieces)
            proto.pieces.add(piece=spelling, type=_PieceType.CONTROL)
            if token in placed or special_tokens.SENTINEL.fullmatch(token):
                special[token] = ids[spelling]
                continue
        piece = proto.pieces[ids[spelling]]
        if piece.type in (_PieceType.UNKNOWN, _PieceType.BYTE):
            raise SettingsError(f"SentencePiece cannot match its own token {quote(token)} in text", "Do not add it.")
        piece.type = _PieceType.USER_DEFINED
        special.pop(token, None)
        added[token] = ids[spelling]
    return added


def _saved_config(info: TokenizerInfo) -> dict[str, Any]:
    declared = {token_id: {"content": literal, "special": True} for literal, token_id in info.special_tokens.items()}
    return _SETTINGS_BY_SPACE_PREFIX[info.space_prefix] | {"added_tokens_decoder": declared}


def _template_settings(template: Template) -> dict[str, object]:
    """The settings of a tokenizer_config.json that give a template from `template_of_class`."""
    ends = {"bos": template.single[0] != TEXT, "eos": template.single[-1] != TEXT}
    is_like_bert = template.added(1) == 2 and template.added(2) == 3
    pattern = "cls_sep" if is_like_bert else "_".join(role for role in ends if ends[role])
    # Some of transformers' classes read the first two, and some the last.
    return {"add_bos_token": ends["bos"], "add_eos_token": ends["eos"], "special_tokens_pattern": pattern or "none"}


class _PieceType(enum.IntEnum):
    """The kinds of piece, by their number in the file."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@functools.cache
def _model_class() -> Any:
    """The protocol buffer of a `.model` file. Fields that are not declared here survive parsing and saving."""
    from pipeline.common.protos import message_class  # slow to import, and most runs do without

    return message_class(
        {
            "Model": {1: "repeated Piece pieces", 2: "Trainer trainer_spec", 3: "Normalizer normalizer_spec"},
            "Piece": {1: "string piece", 3: "int32 type"},
            "Trainer": {3: "int32 model_type"},
            "Normalizer": {3: "bool add_dummy_prefix"},
        }
    )


def _parse_model(content: bytes) -> Any:
    """The file's message. Raises ValueError if it is damaged or cut off."""
    from google.protobuf.message import DecodeError

    try:
        proto = _model_class().FromString(content)
    except DecodeError as error:
        raise ValueError(str(error)) from error
    if not proto.HasField("normalizer_spec"):
        raise ValueError("it ends early")
    return proto


def _adds_space(proto: Any) -> bool:
    """Whether the model puts a space before each text, as it does by default."""
    return not proto.normalizer_spec.HasField("add_dummy_prefix") or proto.normalizer_spec.add_dummy_prefix


def _without_added_space(content: bytes) -> bytes:
    """The same model, which puts no space before a text."""
    proto = _parse_model(content)
    proto.normalizer_spec.add_dummy_prefix = False
    return bytes(proto.SerializeToString())


def _model_kind(proto: Any) -> str:
    """The algorithm, under the name that a tokenizer.json has for it."""
    return {0: "Unigram", 1: "Unigram", 2: "BPE"}.get(proto.trainer_spec.model_type, "WordLevel")


BACKEND = Backend(name="sentencepiece", saved_name="tokenizer.model", recognises=_recognises, open=_open, load=_load)
