"""The warnings: things that do not stop a run, and may spoil a model."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.common.counters import Counters
from pipeline.common.errors import DatasetWarning, plural, printable, quote
from pipeline.config.rules import has_weights
from pipeline.config.sources import Source
from pipeline.datasets.manifest import Split
from pipeline.objectives.base import AnyObjective
from pipeline.runtime.job import Job
from pipeline.steps import step_class

_MAX_UNKNOWN_SHARE = 0.01
_MAX_TOO_LONG_SHARE = 0.1
_LEAST_BUDGET_SHARE = 0.9

_MOST_WARNINGS = 5

_MAX_EPOCHS = 4
_SHARE_TOLERANCE = 0.005
_LEAST_MIXTURE_SHARE = 0.99
_CUT_DOCUMENTS = "Cut long ones with --document_delimiter, or make a larger mixture."


def about_settings(objective: AnyObjective) -> Iterator[DatasetWarning]:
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


def about_sample(objective: AnyObjective, texts: list[str]) -> Iterator[DatasetWarning]:
    """The warnings that take a closer look at the text than the whole corpus can be given."""
    tokenizer = objective.tokenizer
    has_line_breaks = any("\n" in text.strip() for text in texts)
    if has_line_breaks and "\n" not in tokenizer.decode(tokenizer.encode(["a\nb"])[0].tolist()):
        yield DatasetWarning("The tokenizer loses line breaks, so a model will never see or write one.")
    if not objective.info.missing_bytes and (lost := _lost_characters(objective, texts)):  # bytes are counted exactly
        codes = ", ".join(f"U+{ord(character):04X}" for character in lost[:5])
        yield DatasetWarning(
            f"The tokenizer loses {plural(len(lost), 'character')} of this corpus without a trace, such as {codes}."
        )


def _lost_characters(objective: AnyObjective, texts: list[str]) -> list[str]:
    characters = [character for character in sorted(set("".join(texts))) if not character.isspace()]
    between_letters = objective.tokenizer.encode([f"a{character}a" for character in characters])
    without = objective.tokenizer.encode(["aa", "a a"])
    gone = (without[0].tolist(), without[1].tolist())
    return [character for index, character in enumerate(characters) if between_letters[index].tolist() in gone]


def about_text(objective: AnyObjective, counters: Counters, examples: Mapping[str, str]) -> Iterator[DatasetWarning]:
    """The warnings that follow from what was counted while tokenizing."""
    text = counters["text"]
    seen = counters["tokens_seen"]
    if seen["unknown"] > _MAX_UNKNOWN_SHARE * seen["all"]:
        character = f" It has none for {quote(examples['unknown'])}, for example." if examples.get("unknown") else ""
        yield DatasetWarning(
            f"{seen['unknown'] / seen['all']:.1%} of the tokens are the unknown token: this tokenizer may not suit the "
            f"corpus.{character}"
        )
    if text["bytes_lost"]:
        yield DatasetWarning(
            f"The tokenizer loses {plural(text['bytes_lost'], 'byte')} of this corpus, such as "
            f"{examples.get('bytes_lost')}: it has no token for them."
        )
    if text["inexact_cuts"]:
        yield DatasetWarning(
            f"{plural(text['inexact_cuts'], 'very long document')} went through SentencePiece's Unigram in pieces. It "
            "rounds differently then, so a few tokens in a million may be other, equally good, spellings."
        )
    yield from _about_literal_separators(objective, counters)
    yield from objective.data_warnings(counters)


def _about_literal_separators(objective: AnyObjective, counters: Counters) -> Iterator[DatasetWarning]:
    info = objective.info
    if objective.config.on_special_token is not None or not objective.takes("document_delimiter"):
        return
    for literal, count in counters["literals"].items():
        if count and info.special_tokens[literal] in info.separator:
            yield DatasetWarning(
                f"The separator {literal} stands in the text {plural(count, 'time')}, and was encoded as plain text. "
                f"If it divides documents, pass --document_delimiter '{literal}' (for text files) or "
                "--on_special_token parse."
            )


def about_selection(objective: AnyObjective, counters: Counters) -> Iterator[DatasetWarning]:
    """The warnings about documents that were tokenized, and then left out."""
    config = objective.config
    too_long_share = counters["skipped"]["too_long"] / max(1, counters["documents"]["read"])
    if too_long_share > _MAX_TOO_LONG_SHARE:
        truncate = (
            f", or pass --on_too_long {'split' if objective.can_split else 'truncate'}"
            if objective.on_too_long == "skip"
            else ""
        )
        yield DatasetWarning(
            f"{too_long_share:.0%} of the documents were skipped as too long. Raise {objective.length_flags}{truncate}."
        )
    if counters["documents"]["also_in_validation"]:
        yield DatasetWarning(
            f"Dropped {plural(counters['documents']['also_in_validation'], 'training document')} whose text or prompt "
            "is also in --validation_input."
        )
    if counters["documents"]["labelled_differently"]:
        yield DatasetWarning(
            f"Copies disagree: {plural(counters['documents']['labelled_differently'], 'text')} came with more than one "
            "label, and each label is kept. Check how the examples were labelled."
        )
    if config.max_tokens and not has_weights(config):
        yield from _about_budget(objective, counters)


def _about_budget(objective: AnyObjective, counters: Counters) -> Iterator[DatasetWarning]:
    config = objective.config
    budget = config.max_tokens or 0
    shares = counters["train_tokens_by_input"]
    short = f"--max_tokens {budget:,} was not reached: the training split has {plural(shares.total(), 'token')}"
    if not counters["dropped"]["over_budget"]:
        if shares.total() + (objective.window or 1) <= budget:
            yield DatasetWarning(f"{short}. Add text, or raise --repeat.")
        return
    if not objective.window and shares.total() < _LEAST_BUDGET_SHARE * budget:
        yield DatasetWarning(
            f"{short}, as the next document does not fit whole. Cut long ones with --document_delimiter."
        )
    left_out = [
        entry if isinstance(entry, str) else entry.path
        for number, entry in enumerate(config.input_dir)
        if counters["tokens_by_input"][str(number)] and not shares[str(number)]
    ]
    if left_out and not config.shuffle:
        yield DatasetWarning(
            f"--max_tokens keeps the start of the corpus, so {plural(len(left_out), 'input')} gave nothing, such as "
            f"{printable(left_out[0])}. Pass --shuffle to draw from all."
        )


def about_shards(objective: AnyObjective, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
    """The warnings about splits that are smaller than was asked for."""
    wanted = objective.config.num_shards
    for name, split in splits.items():
        shards = len(split.shards)
        if not split.records:
            shared = "" if objective.is_plain_text else " Examples that share a prompt stay together; see --split_key."
            yield DatasetWarning(
                f"The {name} split is empty: it got no documents, or too few tokens for one record.{shared}"
            )
        elif wanted and shards < wanted:
            yield DatasetWarning(f"The {name} split has {plural(shards, 'shard')}, not {wanted}: one for each record.")


def about_filters(sources: Sequence[Source], counts: Sequence[tuple[int, Mapping[str, int]]]) -> list[DatasetWarning]:
    """`counts` has each input's documents read, and those skipped by reason."""
    warnings = [
        warning
        for source, (read, skipped) in zip(sources, counts, strict=True)
        for warning in _about_input(source, read, skipped)
    ]
    return warnings[:_MOST_WARNINGS]


def _about_input(source: Source, read: int, skipped: Mapping[str, int]) -> Iterator[DatasetWarning]:
    path = printable(source.settings.path)
    judged = read - skipped.get("empty", 0) - skipped.get("bad_record", 0)
    for spec in source.filters:
        dropped = skipped.get(spec.reason, 0)
        if dropped and dropped > judged / 2 and step_class(spec.kind).made_for_prose:
            yield DatasetWarning(
                f"{spec.reason} dropped {dropped / max(judged, dropped):.0%} of the documents that it judged in "
                f"{path}. Its rules are made for prose. If this input is code, tables or short texts, give it "
                "an [[input]] table with filters or thresholds of its own."
            )
        elif dropped and dropped >= judged:
            yield DatasetWarning(
                f"The filter {printable(spec.reason)} dropped every document that it judged in {path}. "
                "Check it, or give that input an [[input]] table with filters of its own."
            )
        judged -= dropped


def epochs(counters: Counters, number: int) -> float:
    """How many times over the dataset holds a weighted input's training tokens."""
    return counters["train_tokens_by_input"][str(number)] / counters["available_tokens_by_input"][str(number)]


def mixture_warnings(job: Job, counters: Counters, record_tokens: int) -> Iterator[DatasetWarning]:
    """The warnings about a weighted mixture. It may end `record_tokens` short of its budget without one."""
    tokens = counters["train_tokens_by_input"]
    total = tokens.total()
    budget = job.config.max_tokens
    if has_weights(job.config) and budget and total + record_tokens < _LEAST_MIXTURE_SHARE * budget:
        yield DatasetWarning(
            f"--max_tokens {budget:,} was not reached: the training split has {plural(total, 'token')}, as no other "
            f"document fits whole. {_CUT_DOCUMENTS}"
        )
    for number, source in enumerate(job.sources):
        if not source.weight:
            continue
        path = printable(source.settings.path)
        if round(epochs(counters, number), 2) > _MAX_EPOCHS:
            yield DatasetWarning(
                f"{path} is repeated for {epochs(counters, number):,.2f} epochs, and a model gains less and less from "
                f"more than {_MAX_EPOCHS}. Lower its weight or --max_tokens, or add text."
            )
        share = tokens[str(number)] / total
        if abs(share - source.weight) > _SHARE_TOLERANCE:
            yield DatasetWarning(
                f"{path} has {share:.1%} of the training tokens, not {source.weight:.1%}: documents are drawn whole, "
                f"and the mixture has too few for that. {_CUT_DOCUMENTS}"
            )
