"""Advises the flags with which an input's records can be read. Each proposal is first tried on the sample."""

import itertools
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipeline.common.errors import NotUtf8, PipelineError, Problems, SettingsError, printable
from pipeline.config import Config, Input
from pipeline.config.declaration import defaults
from pipeline.config.rules import applies_to
from pipeline.objectives import OBJECTIVES
from pipeline.objectives.base import Objective
from pipeline.objectives.layouts import plain_text
from pipeline.planning.infer_types import with_types
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.planning.proposals import OTHER_OBJECTIVES, Proposal, has_header, proposals
from pipeline.planning.sampling import sample_corpus
from pipeline.planning.steps import with_steps
from pipeline.readers.columns import fits_a_layout
from pipeline.readers.fields import Fields, field_paths
from pipeline.readers.input_splits import InputSplitReader
from pipeline.readers.records import ReadContext
from pipeline.tokenization.prepare import PreparedTokenizer, prepare_tokenizer

_RECORDS = 100  # whose fields are looked at
_MOST_BAD_SHARE = 0.1  # of the records, for a proposal that is taken to fit
_USUAL = defaults(Config)


def advice_for(
    objective: Objective, tokenizer: PreparedTokenizer, found: FoundInput, error: PipelineError, is_for_all: bool
) -> str:
    """The fix for an error that most of an input's records give, or nothing if no other flags would help.

    The error's own fix comes first where it may be the better one: the records have the objective's fields, or nothing
    is found for the objective that was asked for.
    Another objective is proposed only if the advice `is_for_all` of the job's inputs.
    """
    config = objective.config
    if isinstance(error, SettingsError) or any(spec.fields is None for spec in found.source.steps):
        return ""  # a user's function may make anything of a record
    records, needed = _first_records(objective, found)
    if not records:
        return ""
    fields = Fields(config, found.source.settings, step_fields=None)
    has_fields = fits_a_layout(fields, list({path for record in records for path in field_paths(record)}))
    if has_fields and (needed or fields.templated):
        return ""  # the error says what the encoding or the template needs
    adviser = _Adviser(objective, tokenizer, found, records, is_for_all, needed)
    own = adviser.first_that_runs([config.objective])
    is_default = config.objective == Config.objective
    other = ""
    if is_for_all and (is_default or not own):
        others = OTHER_OBJECTIVES if has_fields else [*OTHER_OBJECTIVES, Config.objective]
        other = adviser.first_that_runs([name for name in others if name != config.objective])
    working = list(filter(None, [other, own]))
    lead = "If the table has no header row, its records" if "column_1" in records[0] else "The sampled records"
    leads = (f"{lead} can be read", "Or")
    lines = [f"{lead} {flags}" for lead, flags in zip(leads, working, strict=False)] + adviser.hindered[:1]
    has_advice_for_the_job = working if is_default else own
    if lines and (has_fields or not has_advice_for_the_job):
        lines.insert(0, error.fix)
    return "\n  ".join(lines)


def _first_records(objective: Objective, found: FoundInput) -> tuple[list[dict[str, Any]], Proposal]:
    """An input's first records with all their fields, if most have fields; and any encoding that they need.

    The fields of --field hold any text.
    """
    settings = found.source.settings
    fields = Fields(objective.config, settings, step_fields=None)

    def read(needed: Proposal) -> list[object]:
        context = ReadContext(replace(settings, **needed), fields, objective.config.max_record_bytes, objective.sizes)
        values: list[object] = []
        with suppress(PipelineError):
            batches = InputSplitReader(found.input_splits[0], context)
            values += itertools.islice(itertools.chain.from_iterable(batch.values for batch in batches), _RECORDS)
        return values

    values = read({})
    encodings = {value.likely_encoding for value in values if isinstance(value, NotUtf8)}
    needed = {"input_encoding": encodings.pop()} if len(encodings) == 1 and None not in encodings else {}
    values = read(needed) if needed else values
    if not has_header(list(fields.columns_seen), [value for value in values if isinstance(value, dict)]):
        fields.layouts = [plain_text(["column_1"])]
        values = read(needed)
    records = [value | dict.fromkeys(fields.templated, "text") for value in values if isinstance(value, dict)]
    return records if 2 * len(records) > len(values) else [], needed


class _Adviser:
    """Tries proposals on the start of one input."""

    def __init__(
        self,
        objective: Objective,
        tokenizer: PreparedTokenizer,
        found: FoundInput,
        records: list[dict[str, Any]],
        is_for_all: bool,
        needed: Proposal,
    ) -> None:
        config = objective.config
        entries = (*config.input_dir, *config.validation_input)
        self.hindered: list[str] = []  # about the proposals that the records may fit, and the other settings do not
        self._needs_table = not is_for_all or any(isinstance(entry, Input) for entry in entries)
        self._config = config
        self._sizes = objective.sizes
        self._found = replace(found, input_splits=[found.input_splits[0]])
        self._records = records
        self._needed = needed  # by every proposal
        self._tokenizers = {objective.tokenizer_needs(config): tokenizer}

    def first_that_runs(self, objectives: list[str]) -> str:
        """The end of a sentence with the flags of the first proposal that runs, or nothing."""
        for changes in self._proposals(objectives):
            try:
                bad_share = self._bad_share(changes)
            except SettingsError as error:
                self.hindered.append(f"They may also be read {self._spelled(changes)}, but {error.what}. {error.fix}")
                return ""
            except PipelineError:
                continue
            if bad_share <= _MOST_BAD_SHARE:
                must_skip = bad_share and self._config.on_bad_record != "skip"
                return self._spelled(changes | ({"on_bad_record": "skip"} if must_skip else {}))
            if changes.keys() == {"objective"} and bad_share < 1 / 2:  # they are in its own layout
                return f"{self._spelled(changes)}, except for {bad_share:.0%} of them, and that run says why"
        return ""

    def _proposals(self, objectives: list[str]) -> Iterator[Proposal]:
        """What each proposal changes, if the records have the fields that it reads. That test needs no tokenizer."""
        settings = self._found.source.settings
        for name in objectives:
            is_asked = name == self._config.objective
            for proposal in proposals(name, self._records, settings, is_asked):
                changes: Proposal = {} if is_asked else {"objective": name}
                for setting, value in proposal.items():
                    value = tuple(value) if isinstance(value, list) else value
                    changes |= {setting: value} if value != getattr(settings, setting) else {}
                if changes and self._may_fit(changes):
                    yield changes | self._needed

    def _may_fit(self, changes: Proposal) -> bool:
        names = {path for record in self._records for path in field_paths(record)}
        is_squad = changes.get("objective") == "question_answering" and names & {"data", "paragraphs"}
        if is_squad or changes.keys() & {"field", "records_field"}:
            return True  # these records are not the ones that it would read
        layouts = OBJECTIVES[changes.get("objective", self._config.objective)].layouts(self._settings_with(changes))
        return any(all(name.removesuffix(".0") in names for name in own.fields.values()) for own in layouts)

    def _settings_with(self, changes: Proposal) -> Any:
        settings = self._found.source.settings
        own = {name: value for name, value in changes.items() if name != "objective"}
        own["field"] = (*(settings.field or ()), *own.get("field", ()))
        return replace(settings, **own, filter=(), decontaminate=(), id_field=None)

    def _left_out(self, changes: Proposal) -> list[str]:
        """The settings that the user gave, and that the proposal's objective does not take."""
        given = (name for name, usual in _USUAL.items() if getattr(self._config, name) != usual)
        return [name for name in given if not applies_to(name, changes.get("objective", self._config.objective))]

    def _bad_share(self, changes: Proposal) -> float:
        """The share of the sample's records that are then bad, or 1 if it has no document. Raises any other error."""
        left_out = {name: _USUAL[name] for name in self._left_out(changes)}
        config = replace(self._config, **left_out | changes, dry_run=False, show=0)
        config = replace(config, on_bad_record="skip", max_bad_records=None)
        problems = Problems()
        source = replace(self._found.source, settings=self._settings_with(changes))
        corpus = with_steps(Corpus([replace(self._found, source=source)]), config, self._sizes, problems)
        problems.raise_any()
        kind = OBJECTIVES[config.objective]
        needs = kind.tokenizer_needs(config)
        if needs not in self._tokenizers:
            self._tokenizers[needs] = prepare_tokenizer(config, needs)
        tokenizer = self._tokenizers[needs]
        objective = with_types(kind(config, tokenizer.info, tokenizer.tokenizer, self._sizes), corpus)
        sample = sample_corpus(corpus, objective, problems)
        problems.raise_any()
        ((read, skipped),) = sample.counts
        return skipped.get("bad_record", 0) / read if sample.texts else 1

    def _spelled(self, changes: Proposal) -> str:
        flags = []
        for name, value in changes.items():
            values = value if isinstance(value, tuple) else [value]
            if name == "field":
                flags += [f"--field {shlex.quote(entry)}" for entry in values]
            else:
                flags.append(f"--{name} {shlex.join(values)}")
        replaced = [name for name in changes if name == "text_field" and self._config.text_field != _USUAL[name]]
        without = " and ".join(f"--{name}" for name in [*replaced, *self._left_out(changes)])
        where = "for this input " if self._needs_table else ""
        return printable(f"{where}{f'without your {without} and ' if without else ''}with {' '.join(flags)}")
