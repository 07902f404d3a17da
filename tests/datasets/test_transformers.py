"""--trainer transformers stores the records in the models' own columns. `tests/with_torch` trains on them."""

import ast
import glob
import itertools
import json
import re
import shutil

import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.datasets.containers.base import Container
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.report import render_report
from pipeline.inspection.show import shown
from pipeline.inspection.trace import Provenance
from pipeline.inspection.verify import Workers, verify
from tests.datasets.kinds import KINDS, RECORDS, TEXTS, make_kind, plain
from tests.support import loading_lines, random_documents, write_jsonl

LABELLED = {"multi_label": "classes != none", "regression": "score != none"}
WITH_SPANS = ("question_answering", "relation_extraction")  # which test_spans.py covers


def by_hand(record, kind):
    """The columns for a record of the usual dataset."""
    if "text" in record:
        length = sum(map(bool, record.get("segment_ids", [1] * len(record["text"]))))
        ids = record["text"][:length]
        mask = record.get("loss_mask", [1] * length)
        row = {"input_ids": ids, "labels": [token if mask[at] else -100 for at, token in enumerate(ids)]}
        if "segment_ids" in record:
            return row | {
                "seq_lengths": [len(list(run)) for _, run in itertools.groupby(record["segment_ids"][:length])]
            }
        return row | {"attention_mask": [1] * length}
    if "inputs" in record:
        return {
            "input_ids": record["inputs"],
            "attention_mask": [1] * len(record["inputs"]),
            "labels": record["targets"],
        }
    if "chosen" in record:
        start = record["chosen_loss_mask"].index(1)
        replies = {"chosen_ids": record["chosen"][start:], "rejected_ids": record["rejected"][start:]}
        return {"prompt_ids": record["chosen"][:start], **replies}
    length = sum(record["input_mask"])
    names = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
    row = {name: record[own][:length] for name, own in names.items()}
    if kind == "mlm":
        count = int(sum(record["masked_lm_weights"]))
        masked = dict(zip(record["masked_lm_positions"][:count], record["masked_lm_ids"], strict=False))
        labels = [masked.get(at, -100) for at in range(length)]
        return row | {"labels": labels, "next_sentence_label": record["next_sentence_labels"]}
    return row | {"labels": record["label_ids"][:length]}


def texts_shown(made):
    """What `show` prints for each record, without the lines that name places and features, and without padding."""
    lines = "\n".join(shown(find_dataset(str(made.folder)), "train", 0, 100, as_json=False)).splitlines()
    kept = (line for line in lines if not line.startswith("record") and not re.match(r"\w+: \d+ token", line))
    return [text for line in kept if (text := line.partition("⟦padding")[0].rstrip())]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in WITH_SPANS])
def test_the_columns_hold_the_objectives_records(make, tokenizers, kind):
    more = {"where": LABELLED[kind]} if kind in LABELLED else {}
    more |= {"packing": "best_fit"} if kind == "sft" else {}
    documents, family, settings = KINDS[kind]
    length = 95 if kind == "lm" else 96  # the usual records hold one more
    usual = make(documents, encoder_path=tokenizers[family], chunk_size=length, **settings | more)
    made = make_kind(make, tokenizers, kind, trainer="transformers", **more)
    kept = settings.get("keep_fields", ())
    expected = [by_hand(record, kind) | {name: record[name] for name in kept} for record in plain(usual.records())]
    assert plain(made.records()) == plain(pipeline.open_dataset(made.folder)) == expected
    assert list(made.manifest["features"]) == pq.read_schema(made.shard_paths()[0]).names
    assert (made.manifest["tokens"]["written"], made.manifest["tokens"]["padding"]) == (
        usual.manifest["tokens"]["written"],
        0,
    )

    dataset = find_dataset(str(made.folder))
    assert "is valid" in verify(dataset, None, Workers()).lines[0]
    assert "train record 0" in render_report(dataset, with_samples=True, dropped_texts={})
    if kind == "preference":  # TRL learns the line break after a reply too
        assert made.manifest["tokens"]["with_loss"] == sum(
            len(row["chosen_ids"] + row["rejected_ids"]) for row in expected
        )
    else:
        assert texts_shown(made) == texts_shown(usual)


def test_examples_are_not_packed_and_lm_fills_the_models_context(make, tokenizers, tmp_path):
    assert len(make_kind(make, tokenizers, "sft", trainer="transformers").records()) == len(RECORDS)
    folder = shutil.copytree(tokenizers["bpe"], tmp_path / "model")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 2100}))
    made = make(TEXTS * 12, encoder_path=folder, chunk_size=None, trainer="transformers")
    assert {len(record["input_ids"]) for record in made.records()} == {2100}


def test_only_a_model_with_token_types_gets_them(make):
    made = make(
        RECORDS, objective="classification", label_field="class", text_pair_field="title", trainer="transformers"
    )
    assert list(made.manifest["features"]) == ["input_ids", "attention_mask", "labels"]


def test_trace_names_the_stored_columns(make, tokenizers):
    made = make_kind(make, tokenizers, "seq2seq", trainer="transformers", provenance=True)
    places = [traced.place for traced in Provenance(find_dataset(str(made.folder))).in_record("train", 3)]
    row = made.records()[3]
    assert {place["feature"]: place["stop"] for place in places} == {
        name: len(row[name]) for name in ("input_ids", "labels")
    }


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("seq2seq", {"packing": "best_fit"}, "attend to each other"),
        ("lm", {"remainder": "pad"}, "--remainder keep"),
        ("lm", {"output_format": "tfrecord"}, "expects another format"),
        ("classification", {"keep_fields": "label"}, "one of the model's inputs"),
        ("regression", {}, "1 example with no label.*--where 'score != none'"),
    ],
)
def test_what_it_would_misread_is_refused(make, tokenizers, kind, settings, message):
    with pytest.raises(pipeline.PipelineError, match=f"(?s){message}"):
        make_kind(make, tokenizers, kind, trainer="transformers", **settings)


def test_files_that_datasets_would_mix_in_are_refused(make):
    made = make(TEXTS, trainer="transformers")
    with pytest.raises(pipeline.SettingsError, match=r"(?s)be mixed with.*Choose another --output_dir"):
        make(TEXTS, trainer="transformers", name="other", num_shards=2, output_dir=made.folder)
    make(TEXTS, output_format="parquet", name="other", output_dir=made.folder)
    shutil.copy(made.shard_paths()[0], made.folder / "data/train-00001-of-00002.parquet")
    with pytest.raises(pipeline.DataError, match=r"train-00001-of-00002\.parquet is not in the manifest"):
        verify(find_dataset(str(made.folder / "dataset.manifest.json")), None, Workers())


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
def test_labels_count_towards_a_shards_size(make, monkeypatch, packing):
    def largest(**settings):
        return max(map(len, make(random_documents(1200), chunk_size=512, **settings).shards().values()))

    monkeypatch.setattr(Container, "shard_bytes", 60_000)
    assert largest(trainer="transformers", packing=packing) == pytest.approx(largest(output_format="parquet"), rel=0.3)


def test_a_single_class_is_refused_since_it_would_mean_regression(make):
    records = [{"text": text, "label": ["toxic"][: number % 2]} for number, text in enumerate(TEXTS)]
    settings = {"objective": "classification", "trainer": "transformers", "chunk_size": 96}
    with pytest.raises(pipeline.DataError, match=r'(?s)only class is "toxic".*--labels'):
        make(records, **settings)
    rows = make(records, labels=["toxic", "spam"], **settings).records()
    assert [row["labels"] for row in rows[:2]] == [[0.0, 0.0], [1.0, 0.0]]


def test_a_missing_number_would_spoil_the_validation_loss_too(make, tmp_path):
    held_out = write_jsonl(tmp_path / "held_out.jsonl", RECORDS[:8])
    settings = {"objective": "classification", "label_field": "score", "trainer": "transformers", "chunk_size": 96}
    with pytest.raises(pipeline.DataError, match="1 example with no label"):
        make(RECORDS[8:], validation_input=held_out, **settings)
    made = make(RECORDS[8:], validation_input=held_out, where="score != none", **settings)
    assert len(made.records("validation")) == 7


def test_a_corpus_too_small_for_a_record_gets_advice_that_the_trainer_takes(make):
    with pytest.raises(pipeline.DataError, match=r"Or pass --remainder keep\.$"):
        make(["a"], trainer="transformers")
    assert len(make(["a"], trainer="transformers", remainder="keep").records()) == 1
    with pytest.raises(pipeline.DataError, match=r"lower --chunk_size\.$"):
        make(["a"], trainer="gpt-neo")


def test_the_loading_line_finds_a_folder_that_is_named_like_a_glob(make, tmp_path):
    made = make(TEXTS, trainer="transformers", output_dir=tmp_path / "out [1]")
    files = ast.literal_eval(loading_lines(made)[1].partition("data_files=")[2].removesuffix(")"))
    assert glob.glob(files["train"]) == list(map(str, made.shard_paths()))


def test_no_collator_is_offered_for_relations(make, tokenizers):
    lines = loading_lines(make_kind(make, tokenizers, "relation_extraction", trainer="transformers"))
    assert "DataCollator" not in "".join(lines) and "use your own" in lines[-1]
