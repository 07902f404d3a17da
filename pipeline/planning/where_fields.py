"""Finds the fields of --where that no sampled record has, since a misspelt one would silently drop everything."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pipeline.common.errors import Problems, did_you_mean, printable, quote
from pipeline.common.values import listing
from pipeline.config.steps import StepSpec
from pipeline.readers.fields import field_paths
from pipeline.steps import WHERE

_DEPTH = 3  # to which `field_paths` goes


class WhereFields:
    """The fields that the sampled records have, for each expression over all the inputs that share it."""

    def __init__(self) -> None:
        self._seen: dict[StepSpec, dict[str, None]] = defaultdict(dict)

    def see_records(self, filters: Sequence[StepSpec], values: Sequence[object]) -> None:
        records = (
            value if isinstance(value, dict) else {"text": value} for value in values if isinstance(value, dict | str)
        )
        self.see_names(filters, (path for record in records for path in field_paths(record)))

    def see_names(self, filters: Sequence[StepSpec], names: Iterable[str]) -> None:
        for spec in filters:
            if spec.kind == WHERE:
                self._seen[spec] |= dict.fromkeys(names)

    def check(self, problems: Problems) -> None:
        for spec, seen in self._seen.items():
            from pipeline.steps.where import Where

            for name in Where(spec, b"").required_fields:
                if seen and name not in seen and ".".join(name.split(".")[:_DEPTH]) not in seen:
                    nested = [path for path in seen if path.endswith(f".{name}")]
                    problems.add(
                        f"--where names the field {quote(name)}, which no sampled record has; "
                        f"their fields are {listing(list(seen))}",
                        printable(f"Did you mean {nested[0]}? " if nested else did_you_mean(name, seen))
                        + "Text goes in quotes. If only a few records have the field, "
                        + f"write {printable(name)}|default(none).",
                    )
