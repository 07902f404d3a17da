"""`AutoModelForQuestionAnswering` learns the example's answers from --trainer transformers, as the files are."""

import json
import os
import subprocess
import sys

os.environ["HF_HUB_OFFLINE"] = "1"  # before `datasets` is imported, which would report each load to its makers

import datasets
import transformers

from tests import tiny_tokenizers
from tests.support import ROOT

SQUAD = ROOT / "examples/labelled/questions.json"


def test_the_predictions_map_back_to_the_answers(tmp_path):
    encoder = tiny_tokenizers.save(tmp_path / "bert", tiny_tokenizers.wordpiece_spec([SQUAD.read_text("utf-8")]))
    flags = ["--input", SQUAD, "--encoder_path", encoder, "--output_dir", tmp_path / "out", "--trainer", "transformers"]
    flags += ["--objective", "question_answering", "--chunk_size", "32", "--stride", "12"]
    python = os.environ.get("PIPELINE_PYTHON", sys.executable)
    subprocess.run([python, "-m", "pipeline.create_tfrecords", *flags], cwd=ROOT, check=True)
    rows = datasets.load_dataset(str(tmp_path / "out"), split="train", cache_dir=str(tmp_path / "cache"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out/dataset.tokenizer")

    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokenizer), hidden_dropout_prob=0.0, **sizes)
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    trainer = transformers.Trainer(
        transformers.AutoModelForQuestionAnswering.from_config(config),
        transformers.TrainingArguments(
            str(tmp_path / "model"), max_steps=200, per_device_train_batch_size=32, learning_rate=0.005, **quiet
        ),
        train_dataset=rows,
        data_collator=transformers.DataCollatorWithPadding(tokenizer),
    )
    trainer.train()

    paragraphs = [
        paragraph for article in json.loads(SQUAD.read_bytes())["data"] for paragraph in article["paragraphs"]
    ]
    questions = [asked | paragraph for paragraph in paragraphs for asked in paragraph["qas"]]
    contexts = {asked["id"]: asked["context"] for asked in questions}
    found = {}
    for row, starts, ends in zip(rows, *trainer.predict(rows).predictions, strict=True):
        start, end = (logits[: len(row["input_ids"])].argmax() for logits in (starts, ends))
        offsets = row["offset_mapping"]
        if end:
            found[row["example_id"]] = contexts[row["example_id"]][offsets[2 * start] : offsets[2 * end + 1]]
    assert len(rows) > len(questions)
    assert found == {asked["id"]: asked["answers"][0]["text"] for asked in questions if asked["answers"]}
