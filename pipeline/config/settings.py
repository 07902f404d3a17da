"""`Config` and `Input`. Each setting is declared once, here: its field, flag, TOML key, default and help."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeAlias, TypeVar

from pipeline.common.errors import Problems
from pipeline.config import rules
from pipeline.config import values as v
from pipeline.config.declaration import Parsed, declarations, defaults, parse_fields, setting
from pipeline.config.in_memory import DOCUMENTS, InMemoryDocuments, is_documents_name, path_or_tokenizer
from pipeline.config.input_formats import FORMAT_CHOICES
from pipeline.config.input_names import check_name
from pipeline.config.steps import field_entry, filter_entry
from pipeline.storage.flags import client_flags, with_payer

MAIN, READ, TOKENS, RECORDS = "most runs", "reading", "tokenizer", "records"
OBJECTIVE, ORDER, OUTPUT, RUN = "objectives", "order and selection", "output", "running"
FILTERS = "filters"
GROUPS = (MAIN, READ, FILTERS, TOKENS, RECORDS, OBJECTIVE, ORDER, OUTPUT, RUN)  # in the order of --help

_FILE_SETTINGS = ("input_format", "input_encoding", "document_delimiter", "records_field", "include", "exclude")

T = TypeVar("T")
OneOrMany: TypeAlias = T | Sequence[T]
PathLike = str | os.PathLike[str]
FilterEntry = str | Mapping[str, Any] | Callable[..., Any]
FieldEntries = OneOrMany[str] | Mapping[str, str]
TokenizerObject = Any  # of `tokenizers` or `transformers`, which need not be installed
OptionalPath = Parsed[str | None, PathLike | None]
Paths = Parsed[Sequence[str], OneOrMany[PathLike]]
Numbers = Parsed[Sequence[float], OneOrMany[float]]


@dataclass(frozen=True)
class Input:
    """One input with settings of its own. What is left as None comes from the `Config`.

    In place of a path it may have `documents`, which takes what `run(documents=...)` does. Inputs that share a `name`
    count as one, with one weight. An input with a name may have a list of paths, of which `Config` makes such inputs.
    """

    path: Parsed[str, OneOrMany[PathLike]] = ""  # type: ignore[assignment]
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
    weight: float | None = dataclasses.field(default=None, kw_only=True)
    records_field: str | None = None
    id_field: str | None = None
    _: KW_ONLY
    name: str | None = None
    join_lists_with: str | None = None
    field: Parsed[Sequence[str] | None, FieldEntries | None] = None  # type: ignore[assignment]
    where: str | None = None
    filter: Parsed[Sequence[Any] | None, OneOrMany[FilterEntry] | None] = None  # type: ignore[assignment]
    decontaminate: Parsed[Sequence[str] | None, OneOrMany[PathLike] | None] = None  # type: ignore[assignment]
    ignore_keys: Sequence[str] | None = None
    chosen_field: str | None = None
    rejected_field: str | None = None
    text_pair_field: str | None = None
    label_field: str | None = None
    tags_field: str | None = None
    words_field: str | None = None
    sentences_field: str | None = None
    spans_field: str | None = None
    question_field: str | None = None
    context_field: str | None = None
    answers_field: str | None = None
    documents: Any = None

    def __post_init__(self) -> None:
        problems = Problems()
        own = {"path": DECLARATIONS["output_dir"], "repeat": replace(DECLARATIONS["repeat"], many=False)}
        own["weight"] = replace(DECLARATIONS["weights"], many=False)
        if isinstance(self.path, list | tuple):
            own["path"] = replace(own["path"], many=True)
            if self.name is None:
                problems.add("an input has a list of paths, and no name", "Give it a name, or make an input of each.")
        if self.name is not None:
            check_name(self.name, problems)
        inherited = {name: declared for name, declared in DECLARATIONS.items() if name != "name"}  # the dataset's
        parse_fields(self, inherited | own, problems)
        if self.documents is not None:
            with problems.gathering():
                self._hold_documents(problems)
        elif not self.path and not problems:
            problems.add("an Input has neither a path nor documents", "Give one of the two.")
        problems.raise_any()

    def _hold_documents(self, problems: Problems) -> None:
        if self.path and not is_documents_name(self.path):
            problems.add("an Input has both a path and documents", "Make an Input for each.")
        if not self.path:  # a copy has a name already, and may have inherited these settings
            object.__setattr__(self, "path", DOCUMENTS)
            for name in _FILE_SETTINGS:
                if getattr(self, name) is not None:
                    problems.add(f"{name} applies to files, and this Input has documents", "Leave it out.")
        if not isinstance(self.documents, InMemoryDocuments):
            object.__setattr__(self, "documents", InMemoryDocuments(self.documents))


Inputs = Parsed[Sequence[str | Input], OneOrMany[PathLike | Input]]


def _input(value: Any) -> str | Input:
    return value if isinstance(value, Input) else v.path(value)


def _one_path_each(entries: Iterable[str | Input]) -> Iterator[str | Input]:
    for entry in entries:
        if isinstance(entry, str) or isinstance(entry.path, str):
            yield entry
        else:
            yield from (replace(entry, path=path) for path in entry.path)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of one run. Each field is the flag of the same name; see docs/options.md."""

    input_dir: Inputs = setting(
        (), MAIN, _input, "Folders (recursive), files, globs, URLs, or - for JSON Lines on stdin. Also --input.",
        many=True, metavar="PATH")
    encoder_path: Parsed[str, PathLike | TokenizerObject] = setting(
        "gpt2", MAIN, path_or_tokenizer, "A tokenizer file or folder, else a preset (gpt2, t5, bert, sample), else a "
        "Hub id, which may end in @revision.", metavar="PATH")
    output_dir: Parsed[str, PathLike] = setting(
        "./tfrecords", MAIN, v.path, "Where the dataset goes.", metavar="PATH", invalidates="nothing")
    name: str = setting("dataset", MAIN, v.dataset_name, "Starts the name of every output file.", metavar="NAME")
    chunk_size: int | None = setting(
        None, MAIN, v.whole(1, 2**26), "The model's context, in tokens: 2048, or for objectives other than lm the "
        "model's own where that is shorter. Concatenated lm records hold one more, for the shifted target. "
        "--trainer may change both.")
    processes: int = setting(
        0, MAIN, v.whole(0, 1024), "Worker processes. 0: what the cores and memory allow, or none for a small "
        "input. 1: work in this process.", invalidates="nothing")

    include: Sequence[str] = setting(
        (), READ, v.text, "Read only files that match. One of unknown kind is read as text.", many=True, metavar="GLOB")
    exclude: Sequence[str] = setting((), READ, v.text, "Leave out files that match.", many=True, metavar="GLOB")
    text_field: Sequence[str] = setting(
        ("text",), READ, v.text, "Dotted for a nested field. Several are joined by a blank line.",
        many=True, metavar="FIELD")
    field: Parsed[Sequence[str], FieldEntries] = setting(
        (), READ, field_entry, r"Sets a field from the record's others, in Jinja: 'text={{ title }}\n{{ body }}'.",
        many=True, metavar="NAME=TEMPLATE")
    join_lists_with: str | None = setting(
        None, READ, v.text_or_empty, r"Joins a field's list of texts into one: ' ' for words, '\n\n' for paragraphs.",
        metavar="TEXT")
    records_field: str | None = setting(
        None, READ, v.text, 'The list that holds a JSON file\'s records: data for {"data": [...]}. May be dotted.',
        metavar="FIELD")
    input_format: str | None = setting(None, READ, FORMAT_CHOICES, "Overrides what names and content suggest.")
    input_encoding: str | None = setting(
        None, READ, v.encoding, "For files that are not UTF-8 and have no byte-order mark.", metavar="NAME")
    document_delimiter: str | None = setting(
        None, READ, v.text, r"Cuts text files into documents: '<|endoftext|>', '\n' for lines, '\n\n' for blank lines.",
        metavar="TEXT")
    on_bad_record: str = setting(
        "fail", READ, ("fail", "skip"), "skip lists each one's place and reason in NAME.rejected.jsonl.")
    max_bad_records: int | None = setting(None, READ, v.whole(0), "With skip, fail once there are more than this.")
    max_record_bytes: Parsed[int, int | str] = setting(
        256_000_000, READ, v.byte_size, "The longest record, or stretch of text with no safe cut.", metavar="SIZE",
        invalidates="tokens")
    ftfy: bool = setting(
        False, READ, v.switch, "Repair text with ftfy, and normalise it to NFKC.", invalidates="tokens")
    wikitext_detokenize: bool = setting(
        False, READ, v.switch, "Undo WikiText's spaces around punctuation.", invalidates="tokens")
    minimum_size: int = setting(
        0, READ, v.whole(0), "Skip, and count, documents of fewer tokens.", invalidates="tokens")

    where: str | None = setting(
        None, FILTERS, v.text, """Keep the records for which this is true: 'language == "en" and meta.score >= 3'.""",
        metavar="EXPR")
    filter: Parsed[Sequence[Any], OneOrMany[FilterEntry]] = setting(
        (), FILTERS, filter_entry, "In order: fineweb, c4, fineweb_quality, gopher_quality, gopher_repetition, "
        "language:en,de, pii, url_blocklist:FILE, fasttext:MODEL, where:EXPR, extract_html, or your own "
        "MODULE:FUNCTION.", many=True, metavar="NAME")
    decontaminate: Paths = setting(
        (), FILTERS, v.stored_or_hub_path,
        "Drop training documents that share a run of words with any text in these files.", many=True, metavar="PATH")
    decontaminate_ngram: int = setting(13, FILTERS, v.whole(1, 200), "The words in such a run.")

    separator: Parsed[Sequence[int | str], OneOrMany[int | str]] = setting(
        (), TOKENS, v.token, "Ids or tokens after each document. By default the end-of-text token.",
        many=True, metavar="TOKEN")
    bos: bool | None = setting(
        None, TOKENS, v.switch, "Start each document with the begin token. By default on if the tokenizer's own "
        "template does so; --bos=false turns it off.")
    pad_token: int | str | None = setting(
        None, TOKENS, v.token, "By default the tokenizer's, else the separator.", metavar="TOKEN")
    on_special_token: str | None = setting(
        None, TOKENS, ("text", "parse", "fail"), "What a literal such as <pad> inside a document is. By default text.",
        invalidates="tokens")
    add_tokens: Paths = setting(
        (), TOKENS, v.text, "Tokens to add, or a file with one a line.", many=True, metavar="TOKEN")
    reuse_unused_tokens: bool = setting(False, TOKENS, v.switch, "Put added tokens into BERT's [unusedN] slots.")
    # Not declared as choices, since remote workers have no presets to list.
    tiktoken_preset: str | None = setting(
        None, TOKENS, v.text, "The splitting rule and special tokens for a tiktoken rank file: llama3, llama4, qwen, "
        "or an OpenAI encoding such as cl100k_base.", metavar="NAME")
    chat_template: OptionalPath = setting(
        None, TOKENS, v.stored_file,
        "A Jinja file, or auto for the tokenizer's. Prompts and completions then use it too.", metavar="FILE")
    model_vocab_size: int | None = setting(
        None, TOKENS, v.whole(1), "Rows in the model's embedding. By default from the tokenizer's config.json.")
    tokenizer_engine: str = setting(
        "default", TOKENS, ("default", "gigatoken"), "gigatoken, an extra, encodes BPE faster. A sample of its ids is "
        "compared with those of the tokenizer's own library.", invalidates="nothing")

    objective: str = setting(
        "lm", RECORDS, v.Choices(rules.objective_names), "What the records train. text writes the curated documents "
        "themselves.", invalidates="tokens")
    packing: str | None = setting(
        None, RECORDS, ("concat", "best_fit", "none"), "By default concat for lm, best_fit for sft, else none. "
        "--trainer may choose another.")
    remainder: str = setting(
        "drop", RECORDS, ("drop", "keep", "pad"), "The last partial record of concat. pad adds segment_ids to all.")
    on_too_long: str | None = setting(
        None, RECORDS, ("skip", "truncate", "split"), "An example that does not fit one record. It is counted. By "
        "default split for tagged words and spans, truncate for other labelled data, else skip.")
    keep_fields: Sequence[str] = setting(
        (), RECORDS, v.text, "Copy these fields into the records, each of which must be one document.",
        many=True, metavar="FIELD", invalidates="tokens")

    shuffle: bool | None = setting(
        None, ORDER, v.switch, "Shuffle the training documents, over the whole corpus. By default on with --weights.")
    shuffle_records: bool = setting(False, ORDER, v.switch, "Shuffle the finished training records, over all shards.")
    seed: int = setting(0, ORDER, v.whole(0), "For shuffling, sampling and masking.")
    dedupe: bool = setting(False, ORDER, v.switch, "Keep only the first of documents with the same text and label.")
    dedupe_lines: int = setting(
        0, ORDER, v.whole(0), "Remove each line of at least this many characters that an earlier document has.",
        invalidates="tokens")
    near_dedupe: bool = setting(
        False, ORDER, v.switch, "Keep only the first of documents with nearly the same words.", invalidates="tokens")
    near_dedupe_threshold: float = setting(
        0.8, ORDER, v.similarity, "The Jaccard similarity of word 5-grams from which documents are near-duplicates.",
        metavar="X", invalidates="tokens")
    exclude_dataset: Paths = setting(
        (), ORDER, v.stored_file, "Skip the documents that these datasets hold. They must have provenance.",
        many=True, metavar="DATASET")
    exclude_ids: OptionalPath = setting(
        None, ORDER, v.stored_file, "Skip the documents with these values of --id_field, one a line, and their copies.",
        metavar="FILE")
    repeat: Numbers = setting(
        (), ORDER, v.repeat_factor, "A factor for each input, or one for all: 0.3 samples, 2.5 repeats.",
        many=True, metavar="X")
    weights: Numbers = setting(
        (), ORDER, v.weight, "Each input's share of the training tokens, such as 0.5 0.3 0.2. Instead of --repeat.",
        many=True, metavar="X")
    max_tokens: Parsed[int | None, int | str | None] = setting(
        None, ORDER, v.token_count, "A budget for the training split, such as 10B, applied after shuffling.")
    validation_input: Inputs = setting(
        (), ORDER, _input, "A ready-made validation split. Its copies in the training data are dropped.",
        many=True, metavar="PATH")
    validation_fraction: float | None = setting(
        None, ORDER, v.fraction_or_off, "Hold out this share of documents, by a hash of their text or prompt. 0: none.",
        metavar="X")
    validation_per_input: bool = setting(
        False, ORDER, v.switch, "Write a split validation_NAME for each input, in place of one validation split.")
    split_key: str | None = setting(
        None, ORDER, v.text, "Hold out by this field's hash, so that a group stays on one side.", metavar="FIELD",
        invalidates="tokens")

    output_format: str = setting(
        "", OUTPUT, v.Choices(rules.container_names), "By default the one that --trainer reads, else tfrecord. "
        "array_record is for Grain. parquet holds any objective. raw is a flat array of ids. jsonl is for "
        "--objective text.")
    files_per: int | None = setting(
        None, OUTPUT, v.whole(1), "Records per shard. By default 100,000 for tfrecord and array_record, and otherwise "
        "even shards of up to about 256 MB.")
    num_shards: int | None = setting(None, OUTPUT, v.whole(1), "Or this many near-equal shards in each split.")
    trainer: str | None = setting(
        None, OUTPUT, v.Choices(rules.trainer_names), "Enforce this trainer's contract and write its sidecars.")
    write_dataset_config: bool = setting(False, OUTPUT, v.switch, "Write gpt-neo's dataset config.")
    write_index: bool = setting(False, OUTPUT, v.switch, "Write record offsets, for DALI and PyTorch readers.")
    provenance: bool = setting(False, OUTPUT, v.switch, "Write NAME.documents/: what became of each document read.")
    id_field: str | None = setting(
        None, OUTPUT, v.text, "The field that names a document in NAME.documents/. Implies --provenance.",
        metavar="FIELD")
    compression: str = setting(
        "none", OUTPUT, ("none", "gzip", "zstd"), "Of the shards. zstd is for jsonl and parquet.")
    overwrite: bool = setting(
        False, OUTPUT, v.switch, "Replace a dataset of this name, once the new one is ready.", invalidates="nothing")

    dry_run: bool = setting(
        False, RUN, v.switch, "Check everything, estimate from a sample, and write nothing.", invalidates="nothing")
    show: int = setting(
        0, RUN, v.whole(0, 10_000), "With --dry_run, print so many finished records of the sample.",
        invalidates="nothing")
    work_dir: OptionalPath = setting(
        None, RUN, v.path, "Where the hidden work folder goes. By default --output_dir.", metavar="PATH",
        invalidates="nothing")
    keep_work_dir: bool = setting(
        False, RUN, v.switch, "Keep the tokens, so that another layout needs no tokenizing.", invalidates="nothing")
    requester_pays: bool = setting(
        False, RUN, v.switch, "Accept the charges of requester-pays buckets. On gs://, --project is billed.",
        invalidates="nothing")
    log_level: str = setting(
        "info", RUN, ("debug", "info", "warning", "error"), "debug also shows tracebacks.", invalidates="nothing")
    log_format: str = setting(
        "text", RUN, ("text", "json"), "json: one object a line, with level, message and pid.", invalidates="nothing")
    log_file: OptionalPath = setting(
        None, RUN, v.local_file, "Append the log to this file too.", metavar="FILE", invalidates="nothing")
    quiet: bool = setting(False, RUN, v.switch, "Show only warnings, errors and the summary.", invalidates="nothing")
    runner: str | None = setting(
        None, RUN, v.text, "ray, or a Beam runner such as DataflowRunner. By default this machine.", metavar="NAME",
        invalidates="nothing")
    ray_address: str | None = setting(
        None, RUN, v.ray_address, "The head of the Ray cluster. By default RAY_ADDRESS, else that of this machine's "
        "node.", metavar="HOST:PORT", invalidates="nothing")

    chat_template_kwargs: Parsed[str | None, str | Mapping[str, Any] | None] = setting(
        None, OBJECTIVE, v.template_variables, "Variables for the chat template, as a JSON object.", metavar="JSON",
        invalidates="tokens")
    ignore_keys: Sequence[str] = setting(
        (), OBJECTIVE, v.text, "Fields and keys whose content may be left out.", many=True, metavar="KEY")
    messages_field: str | None = setting(
        None, OBJECTIVE, v.text, "The conversation. By default messages, else conversations.", metavar="FIELD")
    prompt_field: str = setting("prompt", OBJECTIVE, v.text, "Read, not learned.", metavar="FIELD")
    completion_field: str = setting("completion", OBJECTIVE, v.text, "Learned.", metavar="FIELD")
    train_on: str = setting(
        "assistant", OBJECTIVE, ("assistant", "last", "all"), "Learn every reply, the last reply, or all tokens.",
        invalidates="tokens")
    chosen_field: str = setting("chosen", OBJECTIVE, v.text, "The better reply.", metavar="FIELD")
    rejected_field: str = setting("rejected", OBJECTIVE, v.text, "The worse reply.", metavar="FIELD")
    inputs_field: str = setting("inputs", OBJECTIVE, v.text, "The encoder's text.", metavar="FIELD")
    targets_field: str = setting("targets", OBJECTIVE, v.text, "The decoder's text.", metavar="FIELD")
    target_length: int | None = setting(
        None, OBJECTIVE, v.whole(1, 2**26), "The longest targets. By default --chunk_size.")
    noise_density: float = setting(0.15, OBJECTIVE, v.fraction, "The share of tokens that go into spans.", metavar="X")
    mean_span_length: float = setting(3.0, OBJECTIVE, v.span_length, "In tokens.", metavar="X")
    masked_lm_prob: float = setting(0.15, OBJECTIVE, v.fraction, "The share of tokens to predict.", metavar="X")
    max_predictions_per_seq: int | None = setting(
        None, OBJECTIVE, v.whole(1, 2**26), "By default enough for --masked_lm_prob, and at least 20.")
    whole_word_mask: bool = setting(False, OBJECTIVE, v.switch, "Mask all pieces of a word together.")
    labels: Parsed[Sequence[str], PathLike | Sequence[str | int]] = setting(
        (), OBJECTIVE, v.label_name, "The classes in order, or a file: one a line, or JSON such as a config.json. "
        "By default from the data.", many=True, metavar="NAME")
    text_pair_field: str | None = setting(None, OBJECTIVE, v.text, "A second text.", metavar="FIELD")
    label_field: str = setting("label", OBJECTIVE, v.text, "An integer, name, float or list.", metavar="FIELD")
    regression: bool = setting(
        False, OBJECTIVE, v.switch, "Write the labels as floats, even whole numbers.", invalidates="tokens")
    tags_field: str = setting("ner_tags", OBJECTIVE, v.text, "The list of labels.", metavar="FIELD")
    words_field: str = setting("tokens", OBJECTIVE, v.text, "The list of words.", metavar="FIELD")
    sentences_field: str = setting("sentences", OBJECTIVE, v.text, "The list of sentences.", metavar="FIELD")
    spans_field: str | None = setting(
        None, OBJECTIVE, v.text, "The list of spans. By default spans, entities, ents, label or labels.",
        metavar="FIELD")
    question_field: str = setting("question", OBJECTIVE, v.text, "The question.", metavar="FIELD")
    context_field: str = setting("context", OBJECTIVE, v.text, "The text that holds the answer.", metavar="FIELD")
    answers_field: str = setting("answers", OBJECTIVE, v.text, "Each answer's text and answer_start.", metavar="FIELD")
    stride: int | None = setting(
        None, OBJECTIVE, v.whole(0, 2**26), "The tokens by which the windows of a long text overlap. By default a "
        "third of --chunk_size, and at most 128.")

    # Beam's own flags, as on the command line. They may hold credentials, so they are never shown or stored.
    beam_options: Sequence[str] = dataclasses.field(default=(), repr=False)
    # fmt: on

    def __post_init__(self) -> None:
        problems = Problems()
        has_fraction = self.validation_fraction is not None  # before 0 is parsed to None
        parse_fields(self, DECLARATIONS, problems)
        for name in ("input_dir", "validation_input"):
            object.__setattr__(self, name, tuple(_one_path_each(getattr(self, name))))
        object.__setattr__(self, "beam_options", parse_beam_options(self.beam_options, problems))
        given = {name for name, default in defaults(self).items() if getattr(self, name) != default}
        object.__setattr__(self, "output_format", self.output_format or rules.default_container(self.trainer))
        if not has_fraction:
            object.__setattr__(self, "validation_fraction", rules.default_validation_fraction(self))
        rules.check(self, given, problems)
        problems.raise_any()

    @property
    def storage_flags(self) -> tuple[str, ...]:
        """The flags that say how to reach object stores. They may hold credentials."""
        return with_payer(client_flags(self.beam_options), self.requester_pays)


# Every setting's declaration, in the order of --help.
DECLARATIONS = dict(sorted(declarations(Config).items(), key=lambda item: GROUPS.index(item[1].group)))


def parse_beam_options(given: object, problems: Problems) -> tuple[str, ...]:
    """Beam's flags, or none if what was given is no list of them. The error shows no value, which may be secret."""
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        options = tuple(given)
        if all(isinstance(option, str) for option in options):
            return options
    problems.add("beam_options must be a list of flags", 'For example ["--project=my-project"].')
    return ()
