"""The settings that belong to no single objective. Each is declared once: its flag, TOML key, field and help."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pipeline.config import values as v
from pipeline.config.declaration import encoding, per_input, running, setting
from pipeline.config.input_formats import FORMAT_CHOICES
from pipeline.config.steps import filter_entry

TRAINERS = ("gpt-neo", "mesh-transformer-jax", "maxtext", "tfds")

MAIN, READ, TOKENS, RECORDS = "most runs", "reading", "tokenizer", "records"
OBJECTIVE, ORDER, OUTPUT, RUN = "objectives", "order and selection", "output", "running"
FILTERS = "filters"
GROUPS = (MAIN, READ, FILTERS, TOKENS, RECORDS, OBJECTIVE, ORDER, OUTPUT, RUN)  # in the order of --help


@dataclass(frozen=True)
class InputSettings:
    """The fields of `Input` that type checkers must see. `Input` adds the other `per_input` settings by itself."""

    path: str
    text_field: Sequence[str] | None = None
    messages_field: str | None = None
    prompt_field: str | None = None
    completion_field: str | None = None
    inputs_field: str | None = None
    targets_field: str | None = None
    input_format: str | None = None
    input_encoding: str | None = None
    document_delimiter: str | None = None
    include: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    repeat: float | None = None
    weight: float | None = field(default=None, kw_only=True)
    records_field: str | None = None
    id_field: str | None = None
    join_lists_with: str | None = field(default=None, kw_only=True)
    where: str | None = field(default=None, kw_only=True)
    filter: Sequence[Any] | None = field(default=None, kw_only=True)
    decontaminate: Sequence[str] | None = field(default=None, kw_only=True)


def _input(value: Any) -> str | InputSettings:
    return value if isinstance(value, InputSettings) else v.path(value)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that the stages read. An objective's own are in a subclass, and `Config` has them all."""

    input_dir: Sequence[str | InputSettings] = setting(
        (), MAIN, _input, "Folders (recursive), files, globs, URLs, or - for JSON Lines on stdin. Also --input.",
        many=True, metavar="PATH")
    encoder_path: str = setting(
        "gpt2", MAIN, v.path, "A tokenizer file or folder, else a preset (gpt2, t5, bert, sample), else a Hub id, "
        "which may end in @revision.", metavar="PATH")
    output_dir: str = running("./tfrecords", MAIN, v.path, "Where the dataset goes.", metavar="PATH")
    name: str = setting("dataset", MAIN, v.dataset_name, "Starts the name of every output file.", metavar="NAME")
    chunk_size: int | None = setting(
        None, MAIN, v.whole(1, 2**26), "The model's context, in tokens: 2048, or for objectives other than lm the "
        "model's own where that is shorter. Concatenated lm records hold one more, for the shifted target.")
    processes: int = running(
        0, MAIN, v.whole(0, 1024), "Worker processes. 0: what the cores and memory allow, or none for a small "
        "input. 1: work in this process.")

    include: Sequence[str] = per_input(
        (), READ, v.text, "Read only files that match. One of unknown kind is read as text.", many=True, metavar="GLOB")
    exclude: Sequence[str] = per_input((), READ, v.text, "Leave out files that match.", many=True, metavar="GLOB")
    text_field: Sequence[str] = per_input(
        ("text",), READ, v.text, "Dotted for a nested field. Several are joined by a blank line.",
        many=True, by_objective=True, metavar="FIELD")
    join_lists_with: str | None = per_input(
        None, READ, v.text_or_empty, r"Joins a field's list of texts into one: ' ' for words, '\n\n' for paragraphs.",
        metavar="TEXT")
    records_field: str | None = per_input(
        None, READ, v.text, 'The list that holds a JSON file\'s records: data for {"data": [...]}. May be dotted.',
        metavar="FIELD")
    input_format: str | None = per_input(None, READ, FORMAT_CHOICES, "Overrides what names and content suggest.")
    input_encoding: str | None = per_input(
        None, READ, v.encoding, "For files that are not UTF-8 and have no byte-order mark.", metavar="NAME")
    document_delimiter: str | None = per_input(
        None, READ, v.text, r"Cuts text files into documents: '<|endoftext|>', '\n' for lines, '\n\n' for blank lines.",
        by_objective=True, metavar="TEXT")
    on_bad_record: str = setting(
        "fail", READ, ("fail", "skip"), "skip lists each one's place and reason in NAME.rejected.jsonl.")
    max_bad_records: int | None = setting(None, READ, v.whole(0), "With skip, fail once there are more than this.")
    max_record_bytes: int = encoding(
        256_000_000, READ, v.byte_size, "The longest record, or stretch of text with no safe cut.", metavar="SIZE")
    ftfy: bool = encoding(False, READ, v.switch, "Repair text with ftfy, and normalise it to NFKC.")
    wikitext_detokenize: bool = encoding(False, READ, v.switch, "Undo WikiText's spaces around punctuation.")
    minimum_size: int = encoding(0, READ, v.whole(0), "Skip, and count, documents of fewer tokens.")

    where: str | None = per_input(
        None, FILTERS, v.text, """Keep the records for which this is true: 'language == "en" and meta.score >= 3'.""",
        metavar="EXPR")
    filter: Sequence[Any] = per_input(
        (), FILTERS, filter_entry, "In order: gopher_quality, gopher_repetition, language:en,de, or your own "
        "MODULE:FUNCTION.", many=True, metavar="NAME")
    decontaminate: Sequence[str] = per_input(
        (), FILTERS, v.stored_or_hub_path,
        "Drop training documents that share a run of words with any text in these files.", many=True, metavar="PATH")
    decontaminate_ngram: int = setting(13, FILTERS, v.whole(1, 200), "The words in such a run.")

    separator: Sequence[int | str] = setting(
        (), TOKENS, v.token, "Ids or tokens after each document. By default the end-of-text token.",
        many=True, by_objective=True, metavar="TOKEN")
    bos: bool | None = setting(
        None, TOKENS, v.switch, "Start each document with the begin token. By default on if the tokenizer's own "
        "template does so; --bos=false turns it off.", by_objective=True)
    pad_token: int | str | None = setting(
        None, TOKENS, v.token, "By default the tokenizer's, else the separator.",
        by_objective=True, metavar="TOKEN")
    on_special_token: str | None = encoding(
        None, TOKENS, ("text", "parse", "fail"), "What a literal such as <pad> inside a document is. By default text.")
    add_tokens: Sequence[str] = setting(
        (), TOKENS, v.text, "Tokens to add, or a file with one a line.", many=True, metavar="TOKEN")
    reuse_unused_tokens: bool = setting(False, TOKENS, v.switch, "Put added tokens into BERT's [unusedN] slots.")
    # Not declared as choices, since remote workers have no presets to list.
    tiktoken_preset: str | None = setting(
        None, TOKENS, v.text, "The splitting rule and special tokens for a tiktoken rank file: llama3, llama4, qwen, "
        "or an OpenAI encoding such as cl100k_base.", metavar="NAME")
    chat_template: str | None = setting(
        None, TOKENS, v.stored_file,
        "A Jinja file, or auto for the tokenizer's. Prompts and completions then use it too.",
        by_objective=True, metavar="FILE")
    model_vocab_size: int | None = setting(
        None, TOKENS, v.whole(1), "Rows in the model's embedding. By default from the tokenizer's config.json.")
    tokenizer_engine: str = running(
        "default", TOKENS, ("default", "gigatoken"), "gigatoken, an extra, encodes BPE faster. A sample of its ids is "
        "compared with those of the tokenizer's own library.")

    objective: str = encoding("lm", RECORDS, v.text, "What the records train.")
    packing: str | None = setting(
        None, RECORDS, ("concat", "best_fit", "none"), "By default concat for lm, best_fit for sft, else none.",
        by_objective=True)
    remainder: str = setting(
        "drop", RECORDS, ("drop", "keep", "pad"), "The last partial record of concat. pad adds segment_ids to all.",
        by_objective=True)
    on_too_long: str | None = setting(
        None, RECORDS, ("skip", "truncate", "split"), "An example that does not fit one record. It is counted. By "
        "default split for token_classification, truncate for other labelled data, else skip.", by_objective=True)
    keep_fields: Sequence[str] = encoding(
        (), RECORDS, v.text, "Copy these fields into the records, each of which must be one document.",
        many=True, by_objective=True, metavar="FIELD")

    shuffle: bool | None = setting(
        None, ORDER, v.switch, "Shuffle the training documents, over the whole corpus. By default on with --weights.")
    shuffle_records: bool = setting(False, ORDER, v.switch, "Shuffle the finished training records, over all shards.")
    seed: int = setting(0, ORDER, v.whole(0), "For shuffling, sampling and masking.")
    dedupe: bool = setting(False, ORDER, v.switch, "Keep only the first of documents with the same text and label.")
    near_dedupe: bool = encoding(False, ORDER, v.switch, "Keep only the first of documents with nearly the same words.")
    near_dedupe_threshold: float = encoding(
        0.8, ORDER, v.similarity, "The Jaccard similarity of word 5-grams from which documents are near-duplicates.",
        metavar="X")
    repeat: Sequence[float] = setting(
        (), ORDER, v.repeat_factor, "A factor for each input, or one for all: 0.3 samples, 2.5 repeats.",
        many=True, metavar="X")
    weights: Sequence[float] = setting(
        (), ORDER, v.weight, "Each input's share of the training tokens, such as 0.5 0.3 0.2. Instead of --repeat.",
        many=True, metavar="X")
    max_tokens: int | None = setting(
        None, ORDER, v.token_count, "A budget for the training split, such as 10B, applied after shuffling.")
    validation_input: Sequence[str | InputSettings] = setting(
        (), ORDER, _input, "A ready-made validation split. Its copies in the training data are dropped.",
        many=True, metavar="PATH")
    validation_fraction: float | None = setting(
        None, ORDER, v.fraction_or_off, "Hold out this share of documents, by a hash of their text or prompt. 0: none.",
        metavar="X")
    split_key: str | None = encoding(
        None, ORDER, v.text, "Hold out by this field's hash, so that a group stays on one side.", metavar="FIELD")

    output_format: str = setting(
        "tfrecord", OUTPUT, ("tfrecord", "array_record", "megatron"), "array_record is for Grain, and megatron is "
        ".bin and .idx files with one lm document a sequence.")
    files_per: int = setting(100_000, OUTPUT, v.whole(1), "Records per shard.")
    num_shards: int | None = setting(None, OUTPUT, v.whole(1), "Or this many near-equal shards in each split.")
    trainer: str | None = setting(None, OUTPUT, TRAINERS, "Enforce this trainer's contract and write its sidecars.")
    write_dataset_config: bool = setting(False, OUTPUT, v.switch, "Write gpt-neo's dataset config.", by_objective=True)
    write_index: bool = setting(False, OUTPUT, v.switch, "Write record offsets, for DALI and PyTorch readers.")
    provenance: bool = setting(False, OUTPUT, v.switch, "Write NAME.documents/: what became of each document read.")
    id_field: str | None = per_input(
        None, OUTPUT, v.text, "The field that names a document in NAME.documents/. Implies --provenance.",
        metavar="FIELD")
    compression: str = setting("none", OUTPUT, ("none", "gzip"), "Of the shards.")
    overwrite: bool = running(False, OUTPUT, v.switch, "Replace a dataset of this name, once the new one is ready.")

    dry_run: bool = running(False, RUN, v.switch, "Check everything, estimate from a sample, and write nothing.")
    work_dir: str | None = running(
        None, RUN, v.path, "Where the hidden work folder goes. By default --output_dir.", metavar="PATH")
    keep_work_dir: bool = running(False, RUN, v.switch, "Keep the tokens, so that another layout needs no tokenizing.")
    log_level: str = running("info", RUN, ("debug", "info", "warning", "error"), "debug also shows tracebacks.")
    log_format: str = running("text", RUN, ("text", "json"), "json: one object a line, with level, message and pid.")
    log_file: str | None = running(None, RUN, v.local_file, "Append the log to this file too.", metavar="FILE")
    quiet: bool = running(False, RUN, v.switch, "Show only warnings, errors and the summary.")
    runner: str | None = running(
        None, RUN, v.text, "A Beam runner, such as DataflowRunner. By default this machine.", metavar="NAME")

    # Beam's own flags, as on the command line. They may hold credentials, so they are never shown or stored.
    beam_options: Sequence[str] = field(default=(), repr=False)
    # fmt: on
