"""transformers and TRL train on our files, loaded by the lines of the summary. `make test-torch` runs this.

Each trainer's first batch is the whole dataset, so its loss depends on neither the order nor the packing.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

os.environ["HF_HUB_OFFLINE"] = "1"  # before `datasets` is imported, which would report each load to its makers

import datasets
import pytest
import torch
import transformers
import trl

from tests import tiny_tokenizers
from tests.support import ROOT, random_documents, write_jsonl

STEPS = 6
MAKE_DATASETS = """
import json, sys, pipeline
from pipeline.datasets.manifest import find_dataset
from pipeline.datasets.trainers import TRAINERS
from tests.support import without_beam
lines = {}
for name, settings in json.loads(sys.argv[1]).items():
    settings["validation_input"] = [pipeline.Input(**entry) for entry in settings.get("validation_input", ())]
    with without_beam():
        pipeline.run(pipeline.Config(trainer="transformers", processes=1, quiet=True, **settings))
    lines[name] = TRAINERS["transformers"].loading_lines(find_dataset(settings["output_dir"]))
print(json.dumps(lines))
"""

TEXTS = random_documents(12, words=(3, 12))
CLASSES = ["cold", "hot", "wet"]
RECORDS = [
    {
        "text": text,
        "title": " ".join(text.split()[1:3]),
        "label": CLASSES[number % 3],
        "classes": CLASSES[: number % 4],
        "score": number / 8,
        "tokens": text.split(),
        "ner_tags": [CLASSES[len(word) % 3] for word in text.split()],
    }
    for number, text in enumerate(TEXTS)
]
PAIRS = [
    {name: [{"role": role, "content": content}] for name, role, content in sides}
    for text in TEXTS
    for sides in [(("prompt", "user", text), ("chosen", "assistant", "Yes."), ("rejected", "assistant", "Not at all."))]
]
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "The tide at a place."}}]


def chat(number):
    call = {"type": "function", "function": {"name": "tide", "arguments": {"place": RECORDS[number]["title"]}}}
    turns = [
        {"role": "user", "content": TEXTS[number]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "high"},
        {"role": "assistant", "content": "It is high."},
    ]
    return {"messages": turns, "tools": TOOLS} if number % 2 else {"messages": turns[::3], "tools": []}


CHATS = [chat(number) for number in range(6)]
_CLASSIFICATION = {"objective": "classification"}
JOBS = {
    "lm": (RECORDS, "bpe", {"chunk_size": 24}),
    "seq2seq": (RECORDS, "unigram", {"objective": "seq2seq", "inputs_field": "text", "targets_field": "title"}),
    "span_corruption": (RECORDS, "unigram", {"objective": "span_corruption", "chunk_size": 32}),
    "classification": (RECORDS, "wordpiece", _CLASSIFICATION | {"text_pair_field": "title", "keep_fields": "title"}),
    "multi_label": (RECORDS, "wordpiece", _CLASSIFICATION | {"label_field": "classes"}),
    "regression": (RECORDS, "wordpiece", _CLASSIFICATION | {"label_field": "score"}),
    "tagging": (RECORDS, "wordpiece", {"objective": "token_classification"}),
    "mlm": (RECORDS, "wordpiece", {"objective": "mlm", "chunk_size": 32}),
    "chats": (CHATS, "chatml", {"objective": "sft"}),
    "packed_chats": (CHATS, "chatml", {"objective": "sft", "packing": "best_fit", "chunk_size": 900}),
    "preference": (PAIRS, "chatml", {"objective": "preference"}),
    "splits": (RECORDS[:6], "wordpiece", _CLASSIFICATION | {"provenance": True, "num_shards": 2, "name": "test"}),
}


@pytest.fixture(scope="module")
def load(tmp_path_factory, tokenizers):
    """`load(job)` runs the job's loading lines, and gives the names that they define."""
    root = tmp_path_factory.mktemp("it's")
    chatml = json.loads(
        json.dumps(tiny_tokenizers.bpe_spec()).replace("<|start", "<|im_start").replace("<|end|", "<|im_end|")
    )
    template = (Path(trl.__file__).parent / "chat_templates/qwen2_5_training.jinja").read_text()
    folders = tokenizers | {
        "chatml": tiny_tokenizers.save(root / "chatml", chatml, chat_template=template, eos_token="<|im_end|>")
    }
    jobs = {
        name: {"input_dir": write_jsonl(root / f"{name}.jsonl", documents), "output_dir": root / name}
        | {"encoder_path": folders[family], **settings}
        for name, (documents, family, settings) in JOBS.items()
    }
    jobs["splits"]["validation_per_input"] = True
    held_out = {"in-domain": RECORDS[6:8], "news": RECORDS[8:]}
    jobs["splits"]["validation_input"] = [
        {"path": write_jsonl(root / f"{name}.jsonl", records), "name": name} for name, records in held_out.items()
    ]
    python = os.environ.get("PIPELINE_PYTHON", sys.executable)
    printed = subprocess.check_output([python, "-c", MAKE_DATASETS, json.dumps(jobs, default=str)], cwd=ROOT, text=True)
    lines = json.loads(printed.splitlines()[-1])

    def run(job):
        names = {}
        exec("\n".join(lines[job]), names)
        return SimpleNamespace(**names, folder=root / job)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", root / "cache")
        patch.chdir(root)
        yield run


def tiny(kind, tokenizer, **settings):
    """A model with large weights, so that its loss depends on every token, and with no dropout."""
    common = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, **settings}
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"initializer_range": 0.3}
    if kind == "CausalLM":
        config = transformers.LlamaConfig(**sizes, **common)
    elif kind == "Seq2SeqLM":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "dropout_rate": 0.0}
        config = transformers.T5Config(decoder_start_token_id=0, **sizes, **common)
    else:
        config = transformers.BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **sizes, **common)
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModelFor{kind}").from_config(config)


def arguments(kind=transformers.TrainingArguments, steps=STEPS, **more):
    quiet = {"logging_steps": 1, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    plain = {"use_cpu": True, "bf16": False}
    return kind(max_steps=steps, per_device_train_batch_size=64, learning_rate=0.01, **quiet, **plain, **more)


def losses(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def check(ours, usual=None):
    """The loss starts at the usual way's, and falls."""
    found = losses(ours)
    assert found[-1] < 0.95 * found[0]
    if usual:
        assert found[0] == pytest.approx(losses(usual)[0], rel=1e-5)


def usual_lm(tokenizer):
    ids = [token for text in TEXTS for token in tokenizer(text + tokenizer.eos_token)["input_ids"]]
    chunks = [ids[start : start + 24] for start in range(0, len(ids) - 23, 24)]
    return [{"input_ids": chunk, "labels": chunk} for chunk in chunks], transformers.default_data_collator


def usual_seq2seq(tokenizer):
    rows = [tokenizer(record["text"] + "</s>", text_target=record["title"] + "</s>") for record in RECORDS]
    return rows, transformers.DataCollatorForSeq2Seq(tokenizer)


def usual_classes(label_of, pair=lambda record: None):
    def prepare(tokenizer):
        rows = [
            {**tokenizer(record["text"], pair(record), return_token_type_ids=True), "label": label_of(record)}
            for record in RECORDS
        ]
        return rows, transformers.DataCollatorWithPadding(tokenizer)

    return prepare


def usual_tagging(tokenizer):
    rows = []
    for record in RECORDS:
        encoded = tokenizer(record["tokens"], is_split_into_words=True)
        words = encoded.word_ids()
        labels = [
            -100 if word in (None, before) else CLASSES.index(record["ner_tags"][word])
            for before, word in zip([None, *words], words, strict=False)
        ]
        rows.append({**encoded, "labels": labels})
    return rows, transformers.DataCollatorForTokenClassification(tokenizer)


def usual_chats(tokenizer):
    rows = []
    for record in CHATS:
        encoded = tokenizer.apply_chat_template(record["messages"], record["tools"], return_assistant_tokens_mask=True)
        pairs = zip(encoded["input_ids"], encoded["assistant_masks"], strict=True)
        rows.append({"input_ids": encoded["input_ids"], "labels": [token if mask else -100 for token, mask in pairs]})
    return rows, transformers.DataCollatorForSeq2Seq(tokenizer)


_one_class = usual_classes(lambda record: CLASSES.index(record["label"]), lambda record: record["title"])
_several_classes = usual_classes(lambda record: [float(name in record["classes"]) for name in CLASSES])


@pytest.mark.parametrize(
    ("job", "kind", "classes", "prepare"),
    [
        ("lm", "CausalLM", 2, usual_lm),
        ("chats", "CausalLM", 2, usual_chats),
        ("seq2seq", "Seq2SeqLM", 2, usual_seq2seq),
        ("classification", "SequenceClassification", 3, _one_class),
        ("multi_label", "SequenceClassification", 3, _several_classes),
        ("regression", "SequenceClassification", 1, usual_classes(lambda record: record["score"])),
        ("tagging", "TokenClassification", 3, usual_tagging),
        ("span_corruption", "Seq2SeqLM", 2, None),  # these two draw their masks at random
        ("mlm", "PreTraining", 2, None),
    ],
)
def test_trainer(load, job, kind, classes, prepare):
    def trainer(rows, collator, steps):
        model = tiny(kind, loaded.tokenizer, num_labels=classes)
        return transformers.Trainer(model, arguments(steps=steps), train_dataset=rows, data_collator=collator)

    loaded = load(job)
    ours = trainer(loaded.dataset["train"], loaded.collator, STEPS)
    batch = next(iter(ours.get_train_dataloader()))
    assert set(loaded.dataset["train"].column_names) - batch.keys() <= {"title"}  # no input is dropped
    check(ours, prepare and trainer(*prepare(loaded.tokenizer), 1))


@pytest.mark.parametrize("packing", [False, True])
def test_sft_trainer_on_packed_chats_with_tool_calls(load, packing):
    def trainer(rows, **settings):
        model = tiny("CausalLM", loaded.tokenizer)
        args = arguments(trl.SFTConfig, **settings)
        return trl.SFTTrainer(model, args, train_dataset=rows, processing_class=loaded.tokenizer)

    loaded = load("packed_chats")
    rows = loaded.dataset["train"]
    assert 1 < len(rows) < len(CHATS) and "<tool_call>" in "".join(loaded.tokenizer.decode(rows["input_ids"][:]))
    chats = datasets.Dataset.from_list(CHATS, on_mixed_types="use_json")
    usual = trainer(chats, steps=1, assistant_only_loss=True, packing=packing)
    check(trainer(rows, dataset_kwargs={"skip_prepare_dataset": True}), usual)


def test_dpo_trainer(load):
    def trainer(kind, rows, **more):
        model, reference = (tiny("CausalLM", loaded.tokenizer) for _ in range(2))
        args = arguments(trl.DPOConfig)
        return kind(model, reference, args, train_dataset=rows, processing_class=loaded.tokenizer, **more)

    loaded = load("preference")
    rows = loaded.dataset["train"]
    usual = trainer(trl.DPOTrainer, datasets.Dataset.from_list(PAIRS))
    assert usual.train_dataset.select_columns(rows.column_names).to_list() == rows.to_list()
    check(trainer(loaded.Trainer, rows, data_collator=loaded.collator))


def test_datasets_finds_every_split_and_the_classes_and_no_other_file(load):
    loaded = load("splits")
    expected = {"train": RECORDS[:6], "validation_in_domain": RECORDS[6:8], "validation_news": RECORDS[8:]}
    for splits in (loaded.dataset, datasets.load_dataset(str(loaded.folder), streaming=True)):
        names = splits["train"].features["labels"].names
        found = {split: [names[row["labels"]] for row in rows] for split, rows in splits.items()}
        assert found == {split: [record["label"] for record in records] for split, records in expected.items()}

    tagged = load("tagging")
    assert tagged.dataset["train"].features["labels"].feature.names == CLASSES
    rows = tagged.dataset["train"].to_list()
    assert tagged.dataset["train"].map(lambda row: row).to_list() == rows  # although -100 is no class
    assert list(datasets.load_dataset(str(tagged.folder), streaming=True)["train"]) == rows
