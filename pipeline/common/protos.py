"""Protobuf message classes from a short schema. Fields that a schema leaves out are kept as they came.

The libraries' own classes cannot be used: TensorFlow's come with TensorFlow, and SentencePiece's need a newer
protobuf than Beam allows.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def message_class(schema: dict[str, dict[int, str]]) -> Any:
    """The class of the schema's first message. A field is given by its number, as in `"repeated int64 value"`."""
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto2")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            *repeated, kind, field_name = declaration.split()
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in schema:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(schema))))
