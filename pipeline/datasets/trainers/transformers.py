"""Hugging Face's `Trainer`, and TRL's trainers: Parquet files that `datasets` opens, with the models' own columns.

    objective's features   text      a b c d _      loss_mask   0 1 0 1 0       segment_ids   1 1 2 2 0
    stored columns         input_ids a b c d        labels      -100 b -100 d   seq_lengths   2 2

No column is padded, since the collator pads each batch. A feature that no rule here names is stored as it is.
"""

import glob
import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from pipeline import storage
from pipeline.common.counters import Counters
from pipeline.common.documents import IGNORED, MASK, Feature, Features, Rows
from pipeline.common.errors import DataError, plural, quote
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.config.sources import split_names
from pipeline.datasets.containers.base import ragged_of
from pipeline.datasets.containers.example import MalformedRecord
from pipeline.datasets.containers.parquet import ParquetContainer
from pipeline.datasets.containers.shard_reader import Record
from pipeline.datasets.manifest import Dataset, Manifest
from pipeline.datasets.trainers.base import Conversion, ShardNames, Trainer, escaped_glob
from pipeline.tokenization.tokenizer import TokenizerInfo

_LAST_NUMBER = 99_999  # `datasets` looks for five digits
_SIDES = ("chosen", "rejected")
# The columns that a collator or a model would take for its own.
_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids", "seq_lengths", "next_sentence_label"}
_INPUTS |= {"label", "labels", "label_ids", "prompt_ids", "chosen_ids", "rejected_ids"}


class HubNames(ShardNames):
    """data/SPLIT-00000-of-00008.parquet. `datasets` tries this pattern first, and then looks at no other file."""

    title = "the names that datasets looks for"
    hold_record_counts = False
    hold_dataset_name = False

    def path(self, split: str, index: int, shards: int, records: int) -> str:
        more = f"-{index:010}" if index >= _LAST_NUMBER else ""
        return self._path(split, f"{min(index, _LAST_NUMBER):05}-of-{shards:05}{more}")

    def globs(self) -> list[str]:
        return ["data/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*"]

    def _path(self, split: str, numbers: str) -> str:
        return f"data/{_split_key(split)}-{numbers}.parquet"


def _split_key(split: str) -> str:
    """A split's name in `datasets`, which allows no hyphen."""
    return split.replace("-", "_")


class _Columns(Conversion):
    """A conversion that replaces some of the objective's features, and passes the others on."""

    replaced: ClassVar[tuple[str, ...]]  # those that it stores in another form, if the objective has them
    collator: str  # the code that makes it

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        """The columns that stand for the features that are `replaced`."""
        raise NotImplementedError

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        """The values of those columns. Any that `describe` leaves out are not stored."""
        raise NotImplementedError

    def originals(self, row: Record) -> Record:
        """The opposite of `columns`, for one record."""
        raise NotImplementedError

    def stored_features(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        others = {name: feature for name, feature in self.features.items() if name not in self.replaced}
        return self.describe(tokenizer, class_names) | others

    def convert(self, batch: Features, counters: Counters) -> Features:
        return {**batch, **self.columns(batch, counters)}

    def restore(self, row: Record) -> Record:
        try:
            return row | self.originals(row)
        except KeyError as error:
            raise MalformedRecord(f"there is no column {error}, which the manifest's objective has") from error


class _Causal(_Columns):
    """For `lm` and `sft`. The model shifts the labels by itself."""

    replaced = ("text", "loss_mask", "segment_ids", "positions")
    names: ClassVar = {"text": "input_ids"}
    id_copies = 2
    collator = "transformers.DataCollatorForSeq2Seq(tokenizer)"  # the one for language models discards `labels`

    @property
    def is_packed(self) -> bool:
        return "segment_ids" in self.features

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        ids = _unpadded(self.features["text"])
        columns = {"input_ids": ids, "labels": _beside(ids, (IGNORED, tokenizer.vocab_size - 1))}
        if self.is_packed:  # with an attention mask, a row's documents would attend to each other
            return columns | {"seq_lengths": Feature(None, bounds=(0, ids.max_length or 0))}
        return columns | {"attention_mask": _beside(ids, MASK)}

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        segment_ids = np.asarray(batch["segment_ids"]) if self.is_packed else None
        ids = _without_padding(batch["text"], segment_ids)
        labels = ids.values.astype(np.int32)
        if "loss_mask" in self.features:
            labels[_without_padding(batch["loss_mask"], segment_ids).values == 0] = IGNORED
        columns: dict[str, Rows] = {"input_ids": ids, "labels": Ragged(labels, ids.offsets)}
        if segment_ids is None:
            return columns | {"attention_mask": _ones_like(ids)}
        counters["tokens"]["padding"] -= segment_ids.size - len(labels)
        is_first = np.diff(segment_ids, axis=1, prepend=0)[segment_ids != 0] != 0
        lengths = np.diff(np.flatnonzero(is_first), append=len(labels))
        return columns | {"seq_lengths": Ragged(lengths, offsets_of(segment_ids.max(axis=1)))}

    def originals(self, row: Record) -> Record:
        record = {"text": row["input_ids"]}
        if "loss_mask" in self.features:
            record["loss_mask"] = row["labels"] != IGNORED
        if self.is_packed:
            lengths = row["seq_lengths"]
            record["segment_ids"] = np.repeat(np.arange(len(lengths)) + 1, lengths)
        return record


class _EncoderDecoder(_Columns):
    """For `seq2seq` and `span_corruption`. The model makes its decoder's inputs from the labels."""

    replaced = ("inputs", "targets")
    names: ClassVar = {"inputs": "input_ids", "targets": "labels"}
    collator = "transformers.DataCollatorForSeq2Seq(tokenizer)"

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        ids = self.features["inputs"]
        return {"input_ids": ids, "attention_mask": _beside(ids, MASK), "labels": self.features["targets"]}

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        ids = ragged_of(batch["inputs"])
        return {"input_ids": ids, "attention_mask": _ones_like(ids), "labels": batch["targets"]}

    def originals(self, row: Record) -> Record:
        return {own: row[stored] for own, stored in self.names.items()}


class _Pairs(_Columns):
    """For `preference`. The prompt is stored once, and all that follows it is in the loss, as in TRL."""

    replaced = (*_SIDES, *(f"{side}_loss_mask" for side in _SIDES))
    collator = "trl.trainer.dpo_trainer.DataCollatorForPreference(tokenizer.pad_token_id)"

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        return dict.fromkeys(("prompt_ids", "chosen_ids", "rejected_ids"), self.features["chosen"])

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        chosen, rejected, *masks = (ragged_of(batch[name]) for name in self.replaced)
        # The prompt ends where a reply starts, or sooner if a token that spans that place makes the sides differ.
        prompt_lengths = np.minimum(*map(_first_nonzero, masks))
        before = chosen.heads(prompt_lengths)
        prompt_lengths = _first_nonzero(Ragged(before.values != rejected.heads(prompt_lengths).values, before.offsets))
        columns: dict[str, Rows] = {"prompt_ids": chosen.heads(prompt_lengths)}
        for side, ids, mask in zip(_SIDES, (chosen, rejected), masks, strict=True):
            reply = Ragged.of_ranges(ids.values, ids.offsets[:-1] + prompt_lengths, ids.offsets[1:])
            counters["tokens"]["with_loss"] += len(reply.values) - int(mask.values.sum())
            columns[f"{side}_ids"] = reply
        return columns

    def originals(self, row: Record) -> Record:
        record = {}
        for side in _SIDES:
            record[side] = np.append(row["prompt_ids"], row[f"{side}_ids"])
            record[f"{side}_loss_mask"] = np.arange(len(record[side])) >= len(row["prompt_ids"])
        return record


class _Encoder(_Columns):
    """For any objective with BERT's three inputs. The subclasses add its labels."""

    replaced: ClassVar[tuple[str, ...]] = ("input_ids", "input_mask", "segment_ids")
    collator = "transformers.DataCollatorWithPadding(tokenizer)"

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        ids = _unpadded(self.features["input_ids"])
        columns = {"input_ids": ids, "attention_mask": _beside(ids, MASK)}
        # Other models must not get them: RoBERTa has no embedding for a 1, and GPT-2 would add a token's.
        has_types = any(slot.token is not None and slot.segment_id for slot in tokenizer.template.pair)
        if has_types or "[SEP]" in tokenizer.special_tokens:
            columns["token_type_ids"] = _beside(ids, self.features["segment_ids"].bounds)
        return columns

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        mask = np.asarray(batch["input_mask"])
        ids = _without_padding(batch["input_ids"], mask)
        counters["tokens"]["padding"] -= mask.size - len(ids.values)
        types = _without_padding(batch["segment_ids"], mask)
        return {"input_ids": ids, "attention_mask": _ones_like(ids), "token_type_ids": types}

    def originals(self, row: Record) -> Record:
        types = row.get("token_type_ids", np.zeros_like(row["input_ids"]))
        return {"input_mask": row["attention_mask"], "segment_ids": types}


class _Classes(_Encoder):
    """For one class, several classes or a number for each example. The type of `labels` chooses the model's loss."""

    replaced = (*_Encoder.replaced, "label_ids")

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        own = self.features["label_ids"]
        labels = replace(own, class_names=class_names) if _is_one_class(own) else Feature(own.length, "float32")
        return super().describe(tokenizer, class_names) | {"labels": labels}

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        return super().columns(batch, counters) | {"labels": batch["label_ids"]}

    def originals(self, row: Record) -> Record:
        return super().originals(row) | {"label_ids": row["labels"].astype(self.features["label_ids"].dtype)}


class _Tags(_Encoder):
    """For a label at some of the tokens."""

    replaced = (*_Encoder.replaced, "label_ids")
    collator = "transformers.DataCollatorForTokenClassification(tokenizer)"

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        columns = super().describe(tokenizer, class_names)
        return columns | {"labels": replace(_beside(columns["input_ids"], None), class_names=class_names)}

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        labels = _without_padding(batch["label_ids"], np.asarray(batch["input_mask"]))
        return super().columns(batch, counters) | {"labels": labels}

    def originals(self, row: Record) -> Record:
        return super().originals(row) | {"label_ids": row["labels"]}


class _Answers(_Encoder):
    """For `question_answering`, whose labels have the model's names already."""

    replaced = (*_Encoder.replaced, "offset_mapping")

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        own = self.features["offset_mapping"]
        return super().describe(tokenizer, class_names) | {"offset_mapping": replace(own, length=None)}

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        offsets = _without_padding(batch["offset_mapping"], np.asarray(batch["input_mask"]).repeat(2, axis=1))
        return super().columns(batch, counters) | {"offset_mapping": offsets}


class _Masked(_Encoder):
    """For `mlm`. The tokens are masked already, so the collator only pads."""

    replaced = (*_Encoder.replaced, "masked_lm_positions", "masked_lm_ids", "masked_lm_weights", "next_sentence_labels")
    collator = _Tags.collator

    def describe(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        columns = super().describe(tokenizer, class_names)
        labels = _beside(columns["input_ids"], (IGNORED, tokenizer.vocab_size - 1))
        return columns | {"labels": labels, "next_sentence_label": self.features["next_sentence_labels"]}

    def columns(self, batch: Features, counters: Counters) -> dict[str, Rows]:
        mask = np.asarray(batch["input_mask"])
        chosen = np.nonzero(np.asarray(batch["masked_lm_weights"]))
        labels = np.full(mask.shape, IGNORED, np.int32)
        labels[chosen[0], np.asarray(batch["masked_lm_positions"])[chosen]] = np.asarray(batch["masked_lm_ids"])[chosen]
        own = {"labels": _without_padding(labels, mask), "next_sentence_label": batch["next_sentence_labels"]}
        return super().columns(batch, counters) | own

    def originals(self, row: Record) -> Record:
        positions = np.flatnonzero(row["labels"] != IGNORED)
        return super().originals(row) | {
            "masked_lm_positions": positions,
            "masked_lm_ids": row["labels"][positions],
            "masked_lm_weights": np.ones(len(positions), np.float32),
            "next_sentence_labels": row["next_sentence_label"],
        }


def _is_one_class(label_ids: Feature) -> bool:
    return label_ids.length == 1 and label_ids.dtype == "int64"


def _unpadded(ids: Feature) -> Feature:
    if not ids.nonzero_unless_padding:
        return ids
    return replace(ids, length=None, max_length=ids.length, nonzero_unless_padding=None)


def _beside(ids: Feature, bounds: tuple[int, int] | None) -> Feature:
    """A feature with one value for each of `ids`."""
    return Feature(ids.length, max_length=ids.max_length, bounds=bounds)


def _without_padding(rows: Rows, mask: Array | None) -> Ragged:
    """The values of each row where `mask`, if there is one, is not 0."""
    if mask is None:
        return ragged_of(rows)
    return Ragged(np.asarray(rows)[mask != 0], offsets_of(np.count_nonzero(mask, axis=1)))


def _ones_like(ids: Ragged) -> Ragged:
    return Ragged(np.ones(len(ids.values), np.uint8), ids.offsets)


def _first_nonzero(rows: Ragged) -> Array:
    """The position of each row's first value that is not 0, or its length if it has none."""
    places = np.append(np.flatnonzero(rows.values), len(rows.values))
    starts = rows.offsets[:-1]
    first: Array = np.minimum(places[np.searchsorted(places, starts)] - starts, rows.lengths)
    return first


class Transformers(Trainer):
    """Writes no sidecar: the shards' names tell the splits, and their schema the classes."""

    name = "transformers"
    containers = (ParquetContainer,)
    shard_names = HubNames
    reads_plain_text_only = False
    extra_target_tokens = 0
    pads_short_records = True
    packs_examples = False
    uses_whole_context = True

    def refusals(self) -> Iterator[tuple[str, str]]:
        config = self.config
        if config.objective == "seq2seq" and config.packing == "best_fit":
            yield "--packing best_fit", "its encoder-decoder models would let a row's examples attend to each other"
        if config.remainder == "pad":
            yield "--remainder pad", "its collator pads, so --remainder keep is enough"
        if config.objective != "text":
            for name in sorted(_INPUTS.intersection(config.keep_fields)):
                yield f"--keep_fields {name}", "it would take that column for one of the model's inputs"
        splits = split_names(config)
        for split in splits:
            if any(other != split and _split_key(other) == _split_key(split) for other in splits) and "-" in split:
                yield f"the split {split}", "its hyphens become underscores, and then another has the same name"

    def check_labels(self, features: Mapping[str, Feature], classes: tuple[str, ...], unlabelled: int) -> None:
        if self.config.objective != "classification":
            return
        if len(classes) == 1:
            raise DataError(
                f"--trainer transformers would misread labels whose only class is {quote(classes[0])}: it trains a "
                "model with one class for regression",
                "List two or more classes with --labels.",
            )
        if unlabelled and not _is_one_class(features["label_ids"]):
            raise DataError(
                f"--trainer transformers would misread {plural(unlabelled, 'example')} with no label: "
                "its losses for numbers and for lists of classes can ignore none",
                f"Drop them, as with --where {shlex.quote(f'{self.config.label_field} != none')}.",
            )

    @classmethod
    def conversion(cls, objective: str, features: Mapping[str, Feature]) -> Conversion:
        if objective in ("token_classification", "sentence_classification"):
            return _Tags(features)
        for kind in (_Pairs, _EncoderDecoder, _Masked, _Classes, _Answers, _Encoder):
            if features.keys() >= set(kind.replaced):
                return kind(features)
        return _Causal(features) if objective in ("lm", "sft") else Conversion(features)

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        manifest = dataset.manifest
        conversion = cls.conversion(manifest.objective, manifest.own_features)
        opening = f"dataset = datasets.load_dataset({_load_arguments(dataset)})"
        if not isinstance(conversion, _Columns):
            return ["import datasets", opening]
        lines = [opening, *_tokenizer_lines(dataset)]
        if isinstance(conversion, _Causal) and conversion.is_packed:
            return [
                "import datasets, transformers, trl",
                *lines,
                "# Only SFTTrainer keeps the documents of a packed row apart. Trainer would not.",
                '# args = trl.SFTConfig(dataset_kwargs={"skip_prepare_dataset": True})',
                '# trl.SFTTrainer(model, args, train_dataset=dataset["train"], processing_class=tokenizer).train()',
            ]
        if manifest.holds_relations:
            advice = "# No model or collator of transformers takes `entities` and `relations`: use your own."
            return ["import datasets, transformers", *lines, advice]
        lines.append(f"collator = {conversion.collator}")
        if isinstance(conversion, _Pairs):
            return [
                "import datasets, transformers, trl.trainer.dpo_trainer",
                *lines,
                "# DPOTrainer tokenizes every dataset, and so needs text. For these ids, turn that step off:",
                "class Trainer(trl.DPOTrainer):",
                "    def _prepare_dataset(self, dataset, *args): return dataset",
                '# Trainer(model, train_dataset=dataset["train"], data_collator=collator, '
                "processing_class=tokenizer).train()",
            ]
        return [
            "import datasets, transformers",
            *lines,
            *_model_lines(manifest),
            '# transformers.Trainer(model, train_dataset=dataset["train"], data_collator=collator).train()',
        ]


def _literal(value: object) -> str:
    """A text or a dictionary of texts as Python code, with nothing in it that a terminal would act on."""
    code = json.dumps(value, ensure_ascii=False)
    return code if code.isprintable() else ascii(value)


def _load_arguments(dataset: Dataset) -> str:
    is_like_glob = glob.escape(dataset.folder) != dataset.folder  # `datasets` would expand it
    if not storage.is_remote(dataset.folder) and not is_like_glob:
        return _literal(dataset.folder)
    names = Transformers.names_of(dataset)
    splits = [name for name, split in dataset.manifest.splits.items() if split.shards]
    files = {_split_key(name): escaped_glob(dataset.folder, names.split_glob(name)) for name in splits}
    return f'"parquet", data_files={_literal(files)}'


def _tokenizer_lines(dataset: Dataset) -> Iterator[str]:
    tokenizer = dataset.manifest.saved_tokenizer
    folder = dataset.path(tokenizer.path)
    if storage.is_remote(folder):
        yield f"# Copy {_literal(folder)} to this machine first."
        folder = tokenizer.path
    yield f"tokenizer = transformers.AutoTokenizer.from_pretrained({_literal(folder)})"
    if tokenizer.roles.get("pad") != tokenizer.pad:
        yield f"tokenizer.pad_token_id = {tokenizer.pad}"


def _model_lines(manifest: Manifest) -> Iterator[str]:
    if manifest.label_counts:
        pad = manifest.saved_tokenizer.pad  # a decoder finds the last token by it
        yield f"# Load the model with num_labels={len(manifest.labels) or 1}, pad_token_id={pad}."
