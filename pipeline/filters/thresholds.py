"""Reads a filter's thresholds from its argument, as in `gopher_quality:min_doc_words=20,min_stop_words=0`."""

from typing import Annotated, TypeVar

import msgspec

from pipeline.errors import SettingsError, did_you_mean, printable, quote
from pipeline.settings.filters import FilterSpec

T = TypeVar("T", bound=msgspec.Struct)
Amount = Annotated[float, msgspec.Meta(ge=0)]
Ratio = Annotated[float, msgspec.Meta(ge=0, le=1)]


def read_thresholds(spec: FilterSpec, kind: type[T]) -> T:
    """The defaults of `kind`, with the changes that the filter's argument names."""
    known = [field.name for field in msgspec.structs.fields(kind)]
    given = {}
    for option in filter(None, spec.argument.split(",")):
        name, _, value = map(str.strip, option.partition("="))
        if name not in known:
            raise SettingsError(
                f"--filter {spec.kind} has no threshold {quote(name)}",
                f"{did_you_mean(name, known)}It has {', '.join(known)}.",
            )
        given[name] = value
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        name = str(error).rpartition("$.")[2].rstrip("`")
        raise SettingsError(
            f"--filter {spec.kind}: {printable(name)} is {quote(given[name])}, but must be a number, 0 or more",
            "A ratio is at most 1, as in 0.25, and 0 turns a rule off.",
        ) from error
