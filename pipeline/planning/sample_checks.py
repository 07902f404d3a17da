"""The mistakes that a sample of the corpus shows, and that would otherwise spoil a dataset in silence."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pipeline.common.errors import DatasetWarning, PipelineError, Problems, did_you_mean, plural, printable, quote
from pipeline.common.texts import LongText
from pipeline.common.values import listing
from pipeline.config.sources import Source
from pipeline.config.steps import StepSpec
from pipeline.objectives.base import Objective
from pipeline.readers.fields import Fields, field_paths
from pipeline.readers.records import InputRecords
from pipeline.steps import FIELD, FUNCTION, URL_BLOCKLIST, WHERE
from pipeline.steps.batch import TextBatch, fields_of
from pipeline.steps.language import language_codes

_FIELD_DEPTH = 3  # to which `field_paths` goes


@dataclass
class InputFindings:
    """What the sampler saw of one input."""

    source: Source
    field_names: dict[str, None] = field(default_factory=dict)  # with dots, in order; only where a check needs them
    later_field_names: dict[str, None] = field(default_factory=dict)  # the same, after the steps
    has_id: bool = False  # whether any record has a value in --id_field
    dropped: Counter[tuple[str, str]] = field(default_factory=Counter)  # by reason and detail
    passed: Counter[str] = field(default_factory=Counter)  # the documents that each step kept
    kept: int = 0
    errors: list[PipelineError] = field(default_factory=list)  # that ended the reading of an input split

    @property
    def is_mostly_refused(self) -> bool:
        """Whether the settings are more likely at fault than the records."""
        return bool(self.errors) and self.dropped["bad_record", ""] >= self.kept

    def see(self, records: InputRecords, batch: TextBatch, fields: Fields) -> None:
        settings = self.source.settings
        dropped = batch.dropped
        self.kept += len(batch)
        self.dropped.update((entry.reason, entry.detail) for entry in dropped)
        self.has_id = self.has_id or any(found is not None for found in records.ids(fields))
        reads_fields = any(spec.fields or spec.required_fields for spec in self.source.steps)
        if reads_fields or (settings.id_field and not self.has_id):
            self.field_names |= _field_names(
                list(map(_known_fields, records.values)) if records.holds_pages else records.values
            )
        if reads_fields and any(spec.kind == FUNCTION for spec in self.source.steps):
            self.later_field_names |= _field_names([*batch.records, *(entry.record for entry in dropped)])

    def fields_before(self, position: int) -> dict[str, None]:
        """The fields that a step can find: those that were read, and those that earlier steps set. Empty if unknown."""
        earlier = self.source.steps[:position]
        names = self.field_names
        if any(spec.kind == FUNCTION for spec in earlier):  # only the records that have passed it show what it sets
            names = names | self.later_field_names if self.passed[earlier[-1].reason] else {}
        return names and names | {name: None for spec in earlier for name in spec.fields_set}


def _known_fields(page: object) -> object:
    """A page without the fields that its reader could not fill, such as the URL of an HTML file."""
    return {name: value for name, value in page.items() if value is not None} if isinstance(page, dict) else page


def _field_names(records: Sequence[object]) -> dict[str, None]:
    readable = (record for record in records if isinstance(record, dict | str | LongText))
    return dict.fromkeys(itertools.chain.from_iterable(field_paths(dict(fields_of(record))) for record in readable))


def check_sample(
    findings: Sequence[InputFindings], texts: list[str], objective: Objective, is_whole: bool, problems: Problems
) -> None:
    """Reports the mistakes. `is_whole` says that the corpus has no streams that are still unread."""
    for found in findings:
        _check_stop_words(found, problems)
    _check_separator_lines(objective, texts, problems)
    if is_whole and not problems:
        _check_id_fields(findings, problems)


def check_step_fields(findings: Sequence[InputFindings], problems: Problems) -> set[StepSpec]:
    """Reports a field that a step reads, and that no record has in any input with that step. Returns those steps."""
    reported = set()
    seen_by_step: dict[StepSpec, dict[str, None]] = defaultdict(dict)
    setters = {name: spec.kind for found in findings for spec in found.source.steps for name in spec.fields_set}
    for found in findings:
        for position, spec in enumerate(found.source.steps):
            if spec.kind in (FIELD, WHERE, URL_BLOCKLIST):
                seen_by_step[spec] |= found.fields_before(position)
    for spec, seen in seen_by_step.items():
        for name in (spec.fields or ()) if spec.kind == URL_BLOCKLIST else spec.required_fields:
            if not seen or name in seen or ".".join(name.split(".")[:_FIELD_DEPTH]) in seen:
                continue
            nested = [path for path in seen if path.endswith(f".{name}")]
            guess = printable(f"Did you mean {nested[0]}? " if nested else did_you_mean(name, seen))
            what = f"the field {quote(name)}, which no sampled record has; their fields are {listing(list(seen))}"
            reported.add(spec)
            if spec.kind == FIELD:
                fix = f'If only a few records have the field, write {printable(name)}|default("").'
                fix = "Templates run in their order, and before the filters." if name in setters else fix
                problems.add(f"--field {quote(spec.fields_set[0])} names {what}", guess + fix)
            elif spec.kind == URL_BLOCKLIST:
                fix = f"{guess}Name the field that holds the URL, as in url_blocklist:FILE,field=NAME."
                problems.add(f"--filter url_blocklist reads {what}", fix)
            elif name in setters:
                fix = f"Give the expression to --filter as 'where:EXPR', after {setters[name]}, which sets that field."
                problems.add(f"--where names {what}", fix)
            else:
                fix = f"If only a few records have the field, write {printable(name)}|default(none)."
                problems.add(f"--where names {what}", f"{guess}Text goes in quotes. {fix}")
    return reported


def _check_id_fields(findings: Sequence[InputFindings], problems: Problems) -> None:
    """Reports an --id_field that no record has. Some inputs may lack it, as text files must."""
    for name in dict.fromkeys(filter(None, (found.source.settings.id_field for found in findings))):
        own = [found for found in findings if found.source.settings.id_field == name]
        seen = sorted({path for found in own for path in found.field_names})
        if name not in seen and not any(found.has_id for found in own):
            problems.add(
                f"--id_field {quote(name)} is a field of no record that was sampled",
                f"{did_you_mean(name, seen)}Name the right one, with dots if it is nested. "
                "Or pass --provenance in its place, which names documents by file and line.",
            )


def _check_stop_words(found: InputFindings, problems: Problems) -> None:
    """Refuses to judge another language by English stop words."""
    steps = found.source.steps
    languages = {code for spec in steps if spec.kind == "language" for code in language_codes(spec.argument)}
    for spec in steps:
        if spec.kind != "gopher_quality" or "stop_words" in spec.argument or languages == {"en"}:
            continue
        dropped = found.dropped[spec.reason, "min_stop_words"]
        prose = dropped + found.passed[spec.reason]
        # A few such documents are word lists, unless the job asks for other languages.
        if dropped > (prose / 10 if languages else max(2, prose / 2)):
            problems.add(
                f"--filter gopher_quality would drop {dropped / prose:.0%} of the prose sampled from "
                f"{printable(found.source.settings.path)} only for having no English stop words",
                "For another language write gopher_quality:min_stop_words=0, or give its own stop_words. "
                "To keep only English, confirm with gopher_quality:min_stop_words=2.",
            )


def _check_separator_lines(objective: Objective, texts: list[str], problems: Problems) -> None:
    """Reports a text in which the separator ends several lines, which is how many corpora divide documents."""
    if objective.config.on_special_token or not objective.takes("document_delimiter"):
        return
    info = objective.info
    for literal, token_id in info.special_tokens.items():
        if token_id in info.separator and any(text.count(f"{literal}\n") > 1 for text in texts):
            problems.add(
                f"the separator {literal} ends several lines inside a document, and would be encoded as plain text",
                f"If it divides documents, pass --document_delimiter '{literal}' for text files, or else "
                "--on_special_token parse. To keep it as text, pass --on_special_token text.",
            )


def warnings_about_settings(objective: Objective) -> Iterator[DatasetWarning]:
    """The warnings that follow from the settings and the tokenizer alone."""
    info = objective.info
    own_tokens = {*info.special_tokens.values(), *info.added.values()}
    if info.separator and not own_tokens.intersection(info.separator):
        text = quote(objective.tokenizer.decode(info.separator))
        yield DatasetWarning(
            f"The separator {' '.join(map(str, info.separator))} is ordinary text, {text}, so a model cannot tell "
            "where documents end. Leave --separator out to use the end-of-text token."
        )
    yield from objective.settings_warnings()


def tokenizer_loss_warnings(objective: Objective, texts: list[str]) -> Iterator[DatasetWarning]:
    """The warnings about characters that the tokenizer loses. The check is too slow for more than a sample."""
    if objective.writes_text:
        return
    tokenizer = objective.tokenizer
    has_line_breaks = any("\n" in text.strip() for text in texts)
    if has_line_breaks and "\n" not in tokenizer.decode(tokenizer.encode(["a\nb"])[0].tolist()):
        yield DatasetWarning("The tokenizer loses line breaks, so a model will never see or write one.")
    lost = [] if objective.info.missing_bytes else _lost_characters(objective, texts)  # bytes are counted exactly
    if lost:
        codes = ", ".join(f"U+{ord(character):04X}" for character in lost[:5])
        yield DatasetWarning(
            f"The tokenizer loses {plural(len(lost), 'character')} of this corpus without a trace, such as {codes}."
        )


def _lost_characters(objective: Objective, texts: list[str]) -> list[str]:
    characters = [character for character in sorted(set("".join(texts))) if not character.isspace()]
    between_letters = objective.tokenizer.encode([f"a{character}a" for character in characters])
    without = objective.tokenizer.encode(["aa", "a a"])
    gone = (without[0].tolist(), without[1].tolist())
    return [character for index, character in enumerate(characters) if between_letters[index].tolist() in gone]
