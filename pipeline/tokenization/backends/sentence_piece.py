"""The backend for a SentencePiece `.model`."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import sentencepiece

from pipeline import events
from pipeline.batches.ragged import Array, Ragged
from pipeline.errors import FETCH_AGAIN, SettingsError, quote
from pipeline.hashing import content_digest
from pipeline.tokenization import special_tokens, specs
from pipeline.tokenization.backends.base import Backend, OpenedTokenizer, OpenRequest
from pipeline.tokenization.files import TokenizerFiles
from pipeline.tokenization.sentencepiece_proto import PieceType, model_kind, parse_model
from pipeline.tokenizer import TokenizerInfo

_T5_ROLES = {"eos": 1, "pad": 0, "unk": 2}
_T5_SENTINELS = 100
_RENUMBERING_MODELS = ("xlm-roberta", "xlm-roberta-xl", "camembert", "mbart", "m2m_100", "xglm", "plbart", "pegasus")


class SentencePieceTokenizer:
    """The `Tokenizer` for a SentencePiece model.

    `literals` are the special tokens by id. Some, such as T5's sentinels, lie past the model's own pieces.
    """

    def __init__(self, model: bytes, literals: dict[int, str], parses: bool) -> None:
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
            split = ([self._parsed.get(part, part) for part in self._splitter.split(text)] for text in texts)
            return Ragged.of([self.encode_parts(parts) for parts in split], dtype)
        ids = self._processor.encode(list(texts), out_type="numpy", num_threads=1) if texts else []
        return Ragged.of(ids, dtype)

    def encode_parts(self, parts: Sequence[str | int]) -> Array:
        ids = (self._processor.encode(part) if isinstance(part, str) else [part] for part in parts)
        return np.fromiter(itertools.chain.from_iterable(ids), np.uint32)

    def decode(self, ids: Sequence[int]) -> str:
        size = len(self._processor)
        texts = []
        for is_special, run in itertools.groupby(ids, lambda token_id: token_id in self._literals or token_id >= size):
            if is_special:
                texts += [self._literals.get(token_id, "") for token_id in run]
            else:
                texts.append(self._processor.decode(list(run)))
        return "".join(texts)

    def vocabulary(self) -> dict[int, str]:
        pieces = self._processor.id_to_piece(list(range(len(self._processor))))
        return dict(enumerate(pieces)) | self._literals


def _recognises(files: TokenizerFiles) -> bool:
    # A model starts with its first piece: field 1, whose own first field is the text.
    return bool(re.match(rb"\n[\x01-\x7f]\n", files.main)) and not files.main_name.endswith((".json", ".txt"))


def _load(model: bytes, info: TokenizerInfo, parses: bool) -> SentencePieceTokenizer:
    literals = {token_id: literal for literal, token_id in info.special_tokens.items()}
    return SentencePieceTokenizer(model, literals, parses)


def _open(request: OpenRequest) -> OpenedTokenizer:
    files = request.files
    try:
        processor = sentencepiece.SentencePieceProcessor(model_proto=files.main)
        proto = parse_model(files.main)
    except (RuntimeError, OSError, ValueError) as error:
        raise SettingsError(
            f"tokenizer {files.name} is a corrupt or cut-off SentencePiece model", FETCH_AGAIN
        ) from error
    _check_is_whole_tokenizer(request)

    own_ids = {"bos": processor.bos_id(), "eos": processor.eos_id(), "pad": processor.pad_id()}
    own_ids["unk"] = processor.unk_id()
    own_roles = {role: token_id for role, token_id in own_ids.items() if token_id >= 0}
    special = _find_special_tokens(files, proto, is_t5=own_roles == _T5_ROLES and request.needs.sentinels)
    pieces = {token_id: piece.piece for token_id, piece in enumerate(proto.pieces)}
    ids = {piece: token_id for token_id, piece in pieces.items()} | special
    tokens = pieces | {token_id: literal for literal, token_id in special.items()}
    if not request.parses:
        for token_id in special.values():
            if token_id in pieces and proto.pieces[token_id].type != PieceType.UNKNOWN:
                proto.pieces[token_id].type = PieceType.CONTROL

    info = TokenizerInfo(
        name=files.name,
        kind=model_kind(proto),
        library=BACKEND.name,
        digest=content_digest(files.main + repr(special).encode()).hex(),
        vocab_size=max(tokens) + 1,
        roles=special_tokens.find_roles(files, ids, special, own_roles),
        special_tokens=special,
        unknown=own_ids["unk"],
        template_begins=bool(files.tokenizer_config.get("add_bos_token")),
    )
    return OpenedTokenizer(info, tokens, proto.SerializeToString(), files.main, _saved_config(info))


def _check_is_whole_tokenizer(request: OpenRequest) -> None:
    files = request.files
    if request.config.add_tokens:
        raise SettingsError(
            f"--add_tokens does not work with a bare SentencePiece model such as {files.name}",
            "Use the model's tokenizer.json, or train a tokenizer that has these tokens.",
        )
    if files.beside_json:
        events.warn(f"{files.name} may give other ids than the tokenizer.json beside it, which is usually the model's")
    elif files.model_config.get("model_type") in _RENUMBERING_MODELS:
        raise SettingsError(
            f"the model beside {files.name} numbers its tokens differently from its SentencePiece file",
            "Use the model's tokenizer.json. For SentencePiece's own ids, copy the .model file to another folder.",
        )


def _find_special_tokens(files: TokenizerFiles, proto: Any, is_t5: bool) -> dict[str, int]:
    """The special tokens among the model's pieces, and those that the configs put after them."""
    declared = specs.declared_tokens(files)
    names = special_tokens.declared_special(files) | special_tokens.CONVENTIONAL
    names |= {entry["content"] for entry in declared if entry["special"]}
    special = {}
    for token_id, piece in enumerate(proto.pieces):
        if sentinel := special_tokens.SENTINEL.fullmatch(piece.piece):
            special[sentinel[1]] = token_id
        elif piece.type in (PieceType.CONTROL, PieceType.UNKNOWN) or (piece.piece in names and len(piece.piece) > 2):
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


def _saved_config(info: TokenizerInfo) -> dict[str, Any]:
    declared = {token_id: {"content": literal, "special": True} for literal, token_id in info.special_tokens.items()}
    config: dict[str, Any] = {"tokenizer_class": "SentencePieceBackend", "added_tokens_decoder": declared}
    if info.template_begins:
        config["add_bos_token"] = True
    return config


BACKEND = Backend(name="sentencepiece", saved_name="tokenizer.model", recognises=_recognises, open=_open, load=_load)
