"""A SentencePiece `.model` as a protocol buffer. Fields that are not declared here survive parsing and saving."""

import enum
import functools
from typing import Any


class PieceType(enum.IntEnum):
    """The kinds of piece, by their number in the file."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@functools.cache
def _model_class() -> Any:
    from pipeline.common.protos import message_class  # slow to import, and most runs do without

    return message_class(
        {
            "Model": {1: "repeated Piece pieces", 2: "Trainer trainer_spec", 3: "Normalizer normalizer_spec"},
            "Piece": {1: "string piece", 3: "int32 type"},
            "Trainer": {3: "int32 model_type"},
            "Normalizer": {3: "bool add_dummy_prefix"},
        }
    )


def parse_model(content: bytes) -> Any:
    """The file's message. Raises ValueError if it is damaged or cut off."""
    from google.protobuf.message import DecodeError

    try:
        proto = _model_class().FromString(content)
    except DecodeError as error:
        raise ValueError(str(error)) from error
    if not proto.HasField("normalizer_spec"):
        raise ValueError("it ends early")
    return proto


def adds_space(proto: Any) -> bool:
    """Whether the model puts a space before each text, as it does by default."""
    return not proto.normalizer_spec.HasField("add_dummy_prefix") or proto.normalizer_spec.add_dummy_prefix


def without_added_space(content: bytes) -> bytes:
    """The same model, which puts no space before a text."""
    proto = parse_model(content)
    proto.normalizer_spec.add_dummy_prefix = False
    return bytes(proto.SerializeToString())


def model_kind(proto: Any) -> str:
    """The algorithm, under the name that a tokenizer.json has for it."""
    return {0: "Unigram", 1: "Unigram", 2: "BPE"}.get(proto.trainer_spec.model_type, "WordLevel")
