"""Checks --id_field against the start of the corpus, so that a misspelt name does not give a table without ids."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

from pipeline.common.errors import PipelineError, SettingsError, did_you_mean, quote
from pipeline.objectives.base import AnyObjective
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.readers.fields import Fields, field_paths
from pipeline.readers.records import ReadContext
from pipeline.readers.split_reader import SplitReader

_MAX_INPUTS_SAMPLED = 16
_MAX_SPLITS_SAMPLED = 8  # of each input


def check_id_field(corpus: Corpus, objective: AnyObjective) -> None:
    """Refuses a field that no sampled record has. Some inputs may lack it, as text files must."""
    if corpus.has_unread_streams:
        return
    for name in dict.fromkeys(filter(None, (one.source.settings.id_field for one in corpus.inputs))):
        inputs = [one for one in corpus.inputs if one.source.settings.id_field == name and one.splits]
        sampled = inputs[:: len(inputs) // _MAX_INPUTS_SAMPLED + 1]
        seen: set[str] = set()
        for fields, record in itertools.chain.from_iterable(_first_records(one, objective) for one in sampled):
            if fields.ids([record]) != [None]:
                break
            seen.update(field_paths(record) if isinstance(record, dict) else ())
        else:
            if inputs and name not in seen:
                raise SettingsError(
                    f"--id_field {quote(name)} is a field of no record that was sampled",
                    f"{did_you_mean(name, sorted(seen))}Name the right one, with dots if it is nested. "
                    "Or pass --provenance in its place, which names documents by file and line.",
                )


def _first_records(found: FoundInput, objective: AnyObjective) -> Iterator[tuple[Fields, object]]:
    """The first batch of records in some of an input's splits."""
    config = objective.config
    settings = found.source.settings
    reading = ReadContext(settings, Fields.of(config, settings), config.max_record_bytes, objective.sizes)
    for split in found.splits[:: len(found.splits) // _MAX_SPLITS_SAMPLED + 1]:
        with suppress(PipelineError):  # the run itself reports a file that cannot be read
            for records in itertools.islice(SplitReader(split, reading), 1):
                yield from ((reading.fields, record) for record in records.values)
