"""Opens a SentencePiece `.model`."""

from dataclasses import replace

import sentencepiece
from google.protobuf.message import DecodeError

from pipeline import events
from pipeline.config import Config
from pipeline.errors import FETCH_AGAIN, SettingsError, quote
from pipeline.hashing import content_digest
from pipeline.protos import message_class
from pipeline.tokenization import roles, specs
from pipeline.tokenization.locate import TokenizerFiles
from pipeline.tokenization.opened import Opened
from pipeline.tokenizer import TokenizerInfo

_T5_SENTINELS = 100
_RENUMBERING_MODELS = ("xlm-roberta", "xlm-roberta-xl", "camembert", "mbart", "m2m_100", "xglm", "plbart", "pegasus")
_UNKNOWN, _CONTROL = 2, 3
_Model = message_class(
    {
        "Model": {1: "repeated Piece pieces", 2: "Trainer trainer_spec", 3: "bytes normalizer_spec"},
        "Piece": {1: "string piece", 3: "int32 type"},
        "Trainer": {3: "int32 model_type"},
    }
)


def open_sentencepiece(files: TokenizerFiles, config: Config) -> Opened:
    try:
        processor = sentencepiece.SentencePieceProcessor(model_proto=files.main)
        proto = _Model.FromString(files.main)
        if not proto.HasField("normalizer_spec"):
            raise ValueError("it ends early")
    except (RuntimeError, OSError, ValueError, DecodeError) as error:
        raise SettingsError(
            f"tokenizer {files.name} is a corrupt or cut-off SentencePiece model", FETCH_AGAIN
        ) from error
    if config.add_tokens:
        raise SettingsError(
            f"--add_tokens does not work with a bare SentencePiece model such as {files.name}",
            "Use the model's tokenizer.json, or train a tokenizer that has these tokens.",
        )
    if files.settings("config.json").get("model_type") in _RENUMBERING_MODELS and not files.beside_json:
        raise SettingsError(
            f"the model beside {files.name} numbers its tokens differently from its SentencePiece file",
            "Use the model's tokenizer.json. For SentencePiece's own ids, copy the .model file to another folder.",
        )
    if files.beside_json:
        events.warn(f"{files.name} may give other ids than the tokenizer.json beside it, which is usually the model's")

    tokens = {token_id: piece.piece for token_id, piece in enumerate(proto.pieces)}
    declared = specs.declared_tokens(files)
    special = (
        roles.declared_special(files) | roles.CONVENTIONAL | {one["content"] for one in declared if one["special"]}
    )
    controls = {}
    for token_id, piece in enumerate(proto.pieces):
        sentinel = roles.SENTINEL.fullmatch(piece.piece)
        if piece.type in (_CONTROL, _UNKNOWN) or sentinel or (piece.piece in special and len(piece.piece) > 2):
            controls[sentinel[1] if sentinel else piece.piece] = token_id
            if piece.type != _UNKNOWN and config.on_special_token != "parse":
                piece.type = _CONTROL
    own = {"bos": processor.bos_id(), "eos": processor.eos_id(), "pad": processor.pad_id(), "unk": processor.unk_id()}
    # T5 keeps its sentinels past the pieces, counting down. Its models are known by these four ids.
    is_t5 = list(own.values()) == [-1, 1, 0, 2] and config.objective == "span_corruption"
    extra = files.settings("tokenizer_config.json").get("extra_ids") or (_T5_SENTINELS if is_t5 else 0)
    if "<extra_id_0>" not in controls:
        controls |= {f"<extra_id_{index}>": len(tokens) + extra - 1 - index for index in range(extra)}
    controls |= {
        one["content"]: one["id"] for one in declared if one["id"] >= len(tokens) and one["content"] in special
    }
    if added := [one["content"] for one in declared if one["id"] >= len(tokens) and one["content"] not in controls]:
        raise SettingsError(
            f"tokenizer {files.name} has added tokens, such as {quote(added[0])}, which SentencePiece cannot match",
            "Save it as a tokenizer.json with transformers, and use that.",
        )
    ids = {token: token_id for token_id, token in tokens.items()} | controls
    tokens |= {token_id: name for name, token_id in controls.items()}

    found = roles.find_roles(files, ids, controls, {role: token_id for role, token_id in own.items() if token_id >= 0})
    kind = {0: "Unigram", 1: "Unigram", 2: "BPE"}.get(proto.trainer_spec.model_type, "WordLevel")
    digest = content_digest(files.main + repr(controls).encode()).hex()
    info = TokenizerInfo(files.name, kind, "sentencepiece", digest, max(tokens) + 1, found, controls)
    begins = bool(files.settings("tokenizer_config.json").get("add_bos_token"))
    return Opened(
        replace(info, unknown=own["unk"], template_begins=begins), tokens, files.main, proto.SerializeToString()
    )
