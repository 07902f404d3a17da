"""The warnings: things that do not stop a run, and may spoil a model."""

from collections.abc import Iterator, Mapping

from pipeline.config.sources import TRAIN
from pipeline.counters import Counters
from pipeline.errors import plural, printable, quote
from pipeline.manifest import DatasetWarning, Split
from pipeline.objectives.base import Objective

_MAX_UNKNOWN_SHARE = 0.01
_MAX_TOO_LONG_SHARE = 0.1
_LEAST_BUDGET_SHARE = 0.9


def about_settings(objective: Objective) -> Iterator[DatasetWarning]:
    config, tokenizer = objective.config, objective.tokenizer
    own_tokens = {*tokenizer.special_tokens.values(), *tokenizer.added.values()}
    if tokenizer.separator and not own_tokens.intersection(tokenizer.separator):
        text = quote(objective.encoder.decode(tokenizer.separator))
        yield DatasetWarning(
            f"The separator {' '.join(map(str, tokenizer.separator))} is ordinary text, {text}, so a model cannot tell "
            "where documents end. Leave --separator out to use the end-of-text token."
        )
    if tokenizer.template_begins and not config.bos and config.objective in ("lm", "seq2seq", "span_corruption"):
        begin = tokenizer.roles.get("bos", tokenizer.roles.get("cls"))
        name = next(
            (quote(name) for name, token_id in tokenizer.special_tokens.items() if token_id == begin), "a begin token"
        )
        yield DatasetWarning(
            f"The tokenizer's template starts a text with {name}, but --bos is off, so documents will not."
        )
    if config.objective != "lm" and objective.chunk_size > (tokenizer.context or objective.chunk_size):
        yield DatasetWarning(
            f"--chunk_size {objective.chunk_size} is more than the model's {tokenizer.context} positions."
        )
    if config.chunk_size and (config.objective, objective.packing, objective.has_length_limit) == ("lm", "none", False):
        yield DatasetWarning("--chunk_size has no effect with --packing none: each record is a whole document.")


def about_sample(objective: Objective, texts: list[str]) -> Iterator[DatasetWarning]:
    encoder, tokenizer = objective.encoder, objective.tokenizer
    broken = next((text for text in texts if "\n" in text.strip()), None)
    if broken and "\n" not in encoder.decode(encoder.encode(["a\nb"])[0].tolist()):
        at = broken.strip().index("\n")
        example = quote(broken.strip()[max(0, at - 25) : at + 25])
        yield DatasetWarning("The tokenizer loses line breaks, so a model will never see or write one.", example)
    if not tokenizer.missing_bytes:  # those are counted exactly
        characters = [character for character in sorted(set("".join(texts))) if not character.isspace()]
        ids, nothing = encoder.encode([f"a{character}a" for character in characters]), encoder.encode(["aa", "a a"])
        gone = (nothing[0].tolist(), nothing[1].tolist())
        if lost := [character for index, character in enumerate(characters) if ids[index].tolist() in gone]:
            example = ", ".join(f"U+{ord(character):04X}" for character in lost[:5])
            yield DatasetWarning(
                f"The tokenizer loses {plural(len(lost), 'character')} of this corpus without a trace.", example
            )
    if any(
        text.startswith('{"') and text.partition("\n")[0].rstrip().endswith("}") and '\n{"' in text for text in texts
    ):
        yield DatasetWarning(
            "A document looks like JSON Lines, and is encoded as it is. Did you mean --input_format jsonl?"
        )


def about_text(
    objective: Objective, counts: Counters, examples: Mapping[str, str], tokens: int
) -> Iterator[DatasetWarning]:
    text, tokenizer = counts["text"], objective.tokenizer
    if text["unknown_tokens"] > _MAX_UNKNOWN_SHARE * tokens:
        yield DatasetWarning(
            f"{text['unknown_tokens'] / tokens:.1%} of the tokens are the unknown token: this tokenizer may not suit "
            "the corpus.",
            examples.get("unknown", ""),
        )
    if text["bytes_lost"]:
        message = f"The tokenizer loses {plural(text['bytes_lost'], 'byte')} of this corpus: it has no token for them."
        yield DatasetWarning(message, examples.get("bytes_lost", ""))
    if counts["pairs"]["random"] > 0.9 * counts["pairs"].total():
        yield DatasetWarning(
            "Nearly all sentence pairs are random, because documents have one sentence each. If a line is a sentence, "
            "cut at blank lines: --document_delimiter '\\n\\n'."
        )
    if text["inexact_cuts"]:
        yield DatasetWarning(
            f"{plural(text['inexact_cuts'], 'very long document')} went through SentencePiece's Unigram in pieces. It "
            "rounds differently then, so a few tokens in a million may be other, equally good, spellings."
        )
    for literal, count in counts["literals"].items():
        is_text = objective.config.on_special_token == "text" and objective.config.objective in (
            "lm",
            "span_corruption",
        )
        if count and is_text and tokenizer.special_tokens[literal] in tokenizer.separator:
            yield DatasetWarning(
                f"The separator {literal} stands in the text {plural(count, 'time')}, and was encoded as plain text. "
                f"If it divides documents, pass --document_delimiter '{literal}' (for text files) or "
                "--on_special_token parse."
            )


def about_selection(objective: Objective, counts: Counters) -> Iterator[DatasetWarning]:
    config, shares = objective.config, counts[f"shares_{TRAIN}"]
    too_long, read = counts["skipped"]["too_long"], counts["documents"]["read"]
    if too_long > _MAX_TOO_LONG_SHARE * read:
        truncate = ", or pass --on_too_long truncate" if config.on_too_long == "skip" else ""
        lengths = "--chunk_size or --target_length" if config.objective == "seq2seq" else "--chunk_size"
        yield DatasetWarning(
            f"{too_long / read:.0%} of the documents were skipped as too long. Raise {lengths}{truncate}."
        )
    if not (budget := config.max_tokens):
        return
    short = f"--max_tokens {budget:,} was not reached: the training split has {plural(shares.total(), 'token')}"
    if not counts["dropped"]["over_budget"]:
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
        if counts["tokens_by_input"][str(number)] and not shares[str(number)]
    ]
    if left_out and not config.shuffle:
        yield DatasetWarning(
            f"--max_tokens keeps the start of the corpus, so {plural(len(left_out), 'input')} gave nothing, such as "
            f"{printable(left_out[0])}. Pass --shuffle to draw from all."
        )


def about_shards(objective: Objective, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
    config = objective.config
    for name, split in splits.items():
        shards = len(split.shards)
        if not split.records:
            copies = (
                " --dedupe drops those that are also in the training data."
                if config.dedupe and config.validation_input
                else ""
            )
            yield DatasetWarning(
                f"The {name} split is empty: it got no documents, or too few tokens for one record.{copies}"
            )
        elif config.num_shards and shards < config.num_shards:
            yield DatasetWarning(
                f"The {name} split has {plural(shards, 'shard')}, not {config.num_shards}: one for each record."
            )
