"""The names that protoc would make of darkroast's schema: messages, enums and their values."""

from typing import TYPE_CHECKING, Any

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from darkroast.formats.caffe import schema

DESCRIPTOR = schema.file_descriptor()

globals().update({name: schema.message_class(name) for name in DESCRIPTOR.message_types_by_name})
for _name, _enum in DESCRIPTOR.enum_types_by_name.items():
    globals().update({_name: EnumTypeWrapper(_enum)}, **{v.name: v.number for v in _enum.values})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
