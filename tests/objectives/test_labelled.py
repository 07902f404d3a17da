import json
import math
import re
import runpy
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import DataError, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.config.paths import listed
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.report import render_report
from pipeline.inspection.show import shown
from tests.support import ROOT, command, library_encoder, listing, random_documents, write_jsonl

CLS, SEP = 2, 3


@pytest.fixture
def run(make, tokenizers):
    def run(objective, documents, **settings):
        return make(documents, objective=objective, **{"encoder_path": tokenizers["wordpiece"]} | settings)

    return run


def examples(labels, word="the"):
    return [{"text": f"{word} {number}", "label": label} for number, label in enumerate(labels)]


def label_ids(dataset, split="train"):
    return [record["label_ids"] for record in dataset.records(split)]


@pytest.mark.parametrize(
    ("labels", "given", "names", "written"),
    [
        (["pos", "neg", " pos", None, -1], (), ["neg", "pos"], [[1], [0], [1], [-100], [-100]]),
        ([2, 0, 1, -1], (), ["0", "1", "2"], [[2], [0], [1], [-100]]),
        ([True, False], (), ["0", "1"], [[1], [0]]),
        (["pos", 1, "0"], ["pos", "neg"], ["pos", "neg"], [[0], [1], [0]]),
        ([1, 5.0, -1], [-1, 1, 5], ["-1", "1", "5"], [[1], [2], [0]]),
        ([0, 1, 2, "true", False], ["false", "mixed", "true"], ["false", "mixed", "true"], [[0], [1], [2], [2], [0]]),
        ([0, 1], ["true", "false"], ["true", "false"], [[0], [1]]),
        ([True, False], [1, 0], ["1", "0"], [[0], [1]]),
        (["true", "false", "true", "mixed"], (), ["false", "mixed", "true"], [[2], [0], [2], [1]]),
        ([5, 0.5, -1.0], (), [], [[5.0], [0.5], [-1.0]]),
        ([["b", "a"], [], ["c", "c"], None], (), ["a", "b", "c"], [[1, 1, 0], [0, 0, 0], [0, 0, 1], [-100] * 3]),
        ([[2], [0, 1]], (), ["0", "1", "2"], [[0, 0, 1], [1, 1, 0]]),
        ([None, -1], (), [], [[-100], [-100]]),
        (["-", "b", "a"], (), ["a", "b"], [[-100], [1], [0]]),
        (["-", "-", 1, 0, "-"], (), ["0", "1"], [[-100], [-100], [1], [0], [-100]]),
        (["-", "+"], (), ["+", "-"], [[1], [0]]),
        (["-", ["a"], ["b"]], (), ["a", "b"], [[-100, -100], [1, 0], [0, 1]]),
        (["-", "NaN", "a"], ["a", "b"], ["a", "b"], [[-100], [-100], [0]]),
        (["-", "NaN", "a"], ["a", "-", "NaN"], ["a", "-", "NaN"], [[1], [2], [0]]),
        ([[1, 0, 1], [0, 0, 0], None], list("cba"), list("cba"), [[1, 0, 1], [0, 0, 0], [-100] * 3]),
        ([[1.0, 0.0, 0.0], [True, True, False]], (), list("012"), [[1, 0, 0], [1, 1, 0]]),
        ([[0, 1], [1, 0]], list("ab"), list("ab"), [[0, 1], [1, 0]]),
        ([[0, 1], [1, 0]], list("abc"), list("abc"), [[1, 1, 0], [1, 1, 0]]),
        ([[0, 1], [0, 1], [0]], list("ab"), list("ab"), [[1, 1], [1, 1], [1, 0]]),
    ],
)
def test_each_kind_of_label(run, labels, given, names, written):
    dataset = run("classification", examples(labels), labels=given)
    assert (dataset.manifest["labels"], label_ids(dataset)) == (names, written)


@pytest.mark.parametrize("labels", [[10, 2, -1, None], ["b", "a", None], [0.5, 3.0], [["a", "b"], ["b"]]])
def test_a_csv_gives_what_json_gives(run, tmp_path, labels):
    rows = (f'the {number},"{"" if label is None else label}"\n' for number, label in enumerate(labels))
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(rows))
    assert run("classification", tmp_path / "a.csv").shards() == run("classification", examples(labels)).shards()


def test_a_missing_float_is_nan_and_minus_one_is_a_number_beside_other_negatives(run):
    dataset = run("classification", examples([0.5, None, -1.0]))
    assert math.isnan(label_ids(dataset)[1][0]) and dataset.manifest["unlabelled"] == {"train": 2}
    assert run("classification", examples([-0.5, -1.0])).manifest["unlabelled"] == {"train": 0}


def test_names_are_the_training_splits_however_the_work_is_cut(run, tmp_path):
    for number, labels in enumerate([["z", "m"], ["z"], ["b"]]):
        write_jsonl(tmp_path / f"in/{number}.jsonl", examples(labels))
    settings = {"validation_input": write_jsonl(tmp_path / "validation.jsonl", examples(["a", "z", None], "a"))}
    settings |= {"shuffle": True, "shuffle_records": True, "provenance": True}
    dataset = run("classification", tmp_path / "in", sizes=Sizes(token_file_bytes=1), processes=2, **settings)
    assert dataset.manifest["labels"] == ["b", "m", "z", "a"]
    assert dataset.manifest["label_counts"] == {
        "train": {"b": 1, "m": 1, "z": 2, "a": 0},
        "validation": {"b": 0, "m": 0, "z": 1, "a": 1},
    }
    assert label_ids(dataset, "validation") == [[3], [2], [-100]]
    assert 'never has: "a"' in dataset.warnings
    assert (
        dataset.shards()
        == run("classification", examples("zmzb")[:2] + examples("z") + examples("b"), **settings).shards()
    )


def parquet(path, rows, **features):
    table = pa.Table.from_pylist(rows)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)
    return path


def test_names_come_from_each_files_metadata(run, tmp_path):
    train = parquet(tmp_path / "a.parquet", examples([0, 1, -1]), label={"names": ["y", "x"], "_type": "ClassLabel"})
    other = parquet(tmp_path / "b.parquet", examples([0], "a"), label={"names": ["x", "y"], "_type": "ClassLabel"})
    dataset = run("classification", train, validation_input=other, where="label < 5", keep_fields=["label"])
    assert dataset.manifest["labels"] == ["y", "x"]
    assert (label_ids(dataset), label_ids(dataset, "validation")) == ([[0], [1], [-100]], [[1]])
    assert label_ids(run("classification", train, labels=["x", "y"])) == [[1], [0], [-100]]

    tags = {"feature": {"names": ["O", "B"], "_type": "ClassLabel"}, "_type": "List"}
    tagged = parquet(tmp_path / "c.parquet", [{"tokens": ["a", "b"], "ner_tags": [1, 0]}], ner_tags=tags)
    assert run("token_classification", tagged).manifest["label_counts"] == {"train": {"O": 1, "B": 1}}


def test_a_change_to_the_labels_file_makes_another_dataset(run, tmp_path):
    settings = {"labels": tmp_path / "labels.txt", "output_dir": tmp_path / "out", "keep_work_dir": True}
    corpus = write_jsonl(tmp_path / "a.jsonl", examples("ab"))
    settings["labels"].write_bytes(b"\xef\xbb\xbfb\r\na\r\n")
    assert label_ids(run("classification", corpus, **settings)) == [[1], [0]]
    settings["labels"].write_text("a\nb\n")
    assert label_ids(run("classification", corpus, overwrite=True, **settings)) == [[0], [1]]


@pytest.mark.parametrize(
    "content",
    [
        {"1": "a", "0": "b"},
        {"a": 1, "b": 0},
        {"model_type": "bert", "id2label": {"0": "b", "1": "a"}, "label2id": {"LABEL_0": 0}},
        {"label2id": {"a": "1", "b": "0"}},
    ],
)
def test_a_labels_file_may_be_a_table_of_ids(tmp_path, content):
    (tmp_path / "labels.json").write_text(json.dumps(content))
    assert listed("labels", "labels", [str(tmp_path / "labels.json")]) == ["b", "a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"1": "a", "2": "b"}', "count from 0"),
        ('{"a": 0, "b": 0}', "count from 0"),
        ('{"model_type": "bert", "vocab_size": 9}', "lists no labels"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(4),
)
def test_a_labels_file_that_gives_no_order_is_refused(tmp_path, content, message):
    (tmp_path / "labels.json").write_text(content)
    with pytest.raises(SettingsError, match=message):
        listed("labels", "labels", [str(tmp_path / "labels.json")])


@pytest.mark.parametrize(("labels", "warning"), [([1, 2], 'no example has "0"'), ([1, -1, 0], "-1 or a dash is a")])
def test_surprising_labels_warn(run, labels, warning):
    assert warning in run("classification", examples(labels)).warnings


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0.0, 1.0], "whole numbers"),
        ([-1, 1], "--labels -1 1"),
        ([-1, 0, 1] * 10, "--labels -1 0 1"),
        (["a", "A"], "nearly alike"),
        (["a", "NaN"], 'missing values: "NaN"'),
        (["caf\u00e9", "cafe\u0301"], "nearly alike"),
        (["good", "good."], 'nearly alike: "good", "good."'),
        (["a", "a|b"], 'look like lists: "a|b"'),
        (["[a, b]", "[a]"], "look like lists"),
    ],
)
def test_labels_that_are_probably_misread_stop_the_run_until_they_are_listed(run, labels, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        run("classification", examples(labels))
    names = list(map(str, labels[:3]))
    assert label_ids(run("classification", examples(labels), labels=names))[:2] == [[0], [1]]


def test_among_very_many_names_a_doubt_only_warns(run):
    assert "nearly alike" in run("classification", examples(["C0", *(f"c{n}" for n in range(300))])).warnings


def test_whole_numbers_may_be_scores(run):
    dataset = run("classification", examples([3, -2, 5.0]), regression=True)
    assert (dataset.manifest["labels"], label_ids(dataset)) == ([], [[3.0], [-2.0], [5.0]])


def test_a_class_of_long_examples_does_not_vanish_in_silence(run):
    records = [*examples("ac"), {"text": "the " * 50, "label": "b"}]
    assert label_ids(run("classification", records)) == [[0], [2], [1]]
    with pytest.raises(SettingsError, match='none is left with these labels: "b"'):
        run("classification", records, on_too_long="skip")
    confirmed = run("classification", records, on_too_long="skip", labels=list("abc"))
    assert label_ids(confirmed) == [[0], [2]] and "1 label of which no example is left" in confirmed.warnings


def has_a_long_text(record):
    return len(record["text"]) > 1


@pytest.mark.parametrize("dropping", [{"where": 'text != "x"'}, {"filter": has_a_long_text}])
def test_dropped_rows_decide_no_type(run, dropping):
    dropped = [{"text": text, "label": 0.5, "id": "a"} for text in ["x"] * 1500]
    kept = [{"text": "the owl", "label": 1, "id": 7}, {"text": "the wood", "label": 0, "id": 8}]
    dataset = run("classification", dropped + kept, keep_fields=["id"], **dropping)
    assert dataset.shards() == run("classification", kept, keep_fields=["id"]).shards()


def test_a_rejected_label_is_not_stored(run):
    records = examples(["a", "private", {"private": 1}, ["private"]])
    dataset = run("classification", records, labels=["a", "b"], on_bad_record="skip")
    assert dataset.manifest["documents"]["skipped"]["bad_record"] == 3
    assert not any(b"private" in content for content in listing(dataset.folder).values())


def test_an_unknown_label_is_not_compared_with_each_of_many(run, monkeypatch):
    monkeypatch.setattr("difflib.get_close_matches", lambda *_, **__: pytest.fail("it was"))
    names = [f"class {number}" for number in range(1000)]
    assert label_ids(run("classification", examples(["class 7", "clas"]), labels=names, on_bad_record="skip")) == [[7]]


def test_memory_does_not_grow_with_the_records_of_very_many_classes(run):
    def peak(count):
        tracemalloc.start()
        run("classification", examples([[49_999]] * count))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    run("classification", examples("ab"))  # imports what the job needs
    assert peak(1000) - peak(100) < 900 * 50_000 / 4


@pytest.mark.parametrize("labels", [["A", "A-", "C", "C++", "none", "Food, drink"], [[0, 1], [1]], ["[a]", "[b]"]])
def test_usual_labels_do_not_warn(run, labels):
    assert "label" not in run("classification", examples(labels)).warnings


def test_a_tag_outside_the_scheme_is_refused_unless_it_is_listed(run):
    records = [{"tokens": list("abcd"), "ner_tags": ["B-X", "O", "0", "O"]}]
    with pytest.raises(SettingsError, match='some do not: "0"'):
        run("token_classification", records)
    assert run("token_classification", records, labels=["O", "B-X", "0"]).manifest["labels"] == ["O", "B-X", "0"]


def test_sentences_warn_if_the_model_may_have_one_segment(run, hub):
    records = [{"sentences": ["a", "b"], "ner_tags": [0, 1], "id": 1}]
    assert "token_type_ids" not in run("sentence_classification", records).warnings
    roberta = hub("FacebookAI/roberta-base")
    assert "token_type_ids" in run("sentence_classification", records, encoder_path=roberta).warnings


WORDS = {"tokens": ["a", "b"], "ner_tags": ["O", "X"]}


@pytest.mark.parametrize(
    ("objective", "records", "settings", "message"),
    [
        (
            "classification",
            examples(["pos", "poz"]),
            {"labels": ["pos", "neg"]},
            'not among .*the text "poz"',
        ),
        ("classification", examples([0, 2]), {"labels": ["pos", "neg"]}, "not among .*the number 2"),
        ("classification", examples([1, 0]), {"labels": ["1", "2", "many"]}, "not among .*the number 0"),
        ("classification", examples([0, "N/A", 1]), {}, "where the first records have numbers"),
        ("classification", examples([0, -2]), {}, "numbered from 0"),
        ("classification", examples([0, [1], 1]), {}, "one label each"),
        ("classification", examples([[1], [0, 1, 0]]), {}, "a 0 or 1 for each class"),
        ("classification", examples([[0, 1, 0], [2], [1, 1, 0]]), {}, "a 0 or 1 for each of the 3 classes"),
        ("classification", examples(["a", "['a' 'b']"]), {}, "neither a number nor a list"),
        ("classification", examples(["a", {"b": 1}]), {}, "not a label"),
        ("token_classification", [WORDS, WORDS | {"ner_tags": ["O"]}], {}, '"ner_tags" has 1 tag: word 2 has no'),
        (
            "token_classification",
            [WORDS, WORDS | {"tokens": ["a", None]}],
            {},
            "item 2 of .* found null",
        ),
        ("token_classification", [WORDS, WORDS | {"tokens": "a b"}], {}, "not a list of words"),
        ("token_classification", [WORDS, WORDS | {"ner_tags": ["O", "Y"]}], {"labels": ["O", "X"]}, "item 2 of"),
        ("sentence_classification", [{"sentences": [s], "ner_tags": [1]} for s in ("a", 7)], {}, "item 1 of"),
    ],
)
def test_a_bad_record_is_named(run, objective, records, settings, message):
    with pytest.raises(DataError, match=rf"jsonl, line 2: .*{message}"):
        run(objective, records, **settings)
    skipped = run(objective, records, on_bad_record="skip", **settings).manifest["documents"]["skipped"]
    assert skipped["bad_record"] == 1


def test_splitting_keeps_every_token_and_tag(run, tokenizers):
    encode = library_encoder(tokenizers["wordpiece"])
    all_words = [["", *text.split(), "\u200b"] for text in random_documents(30, words=(1, 30))] + [["a", "x" * 40, "b"]]
    records = [
        {"id": number, "tokens": words, "ner_tags": [len(word) % 3 for word in words]}
        for number, words in enumerate(all_words)
    ]
    dataset = run("token_classification", records, on_too_long="split", keep_fields=["id"], provenance=True)
    for number, words in enumerate(all_words):
        ids, tags = [], []
        for record in (record for record in dataset.records() if record["id"] == [number]):
            end = sum(record["input_mask"]) - 1
            assert (record["input_ids"][0], record["input_ids"][end]) == (CLS, SEP)
            assert record["label_ids"][1] != -100 or max(len(encode(word)) for word in words) > 14
            ids += record["input_ids"][1:end]
            tags += record["label_ids"][1:end]
        assert ids == [token for word in words for token in encode(word)]
        assert tags == [-100 if at else len(word) % 3 for word in words for at in range(len(encode(word)))]
    assert dataset.manifest["tokens"]["dropped"] == 0 and len(dataset.records()) > 50
    assert "no token for 60 words" in dataset.warnings
    assert sum(dataset.manifest["label_counts"]["train"].values()) == sum(map(len, all_words)) - 60


def test_sentences_are_framed_and_truncated_whole(run, tokenizers):
    a, b = library_encoder(tokenizers["wordpiece"])("a b")
    records = [{"sentences": ["a b", "", "b", "a a"], "y": [1, 0, 1, 1]}, {"sentences": ["a " * 20], "y": [1]}]
    dataset = run("sentence_classification", records, tags_field="y", chunk_size=11, on_too_long="truncate")
    assert dataset.records() == [
        {
            "input_ids": [CLS, a, b, SEP, CLS, SEP, CLS, b, SEP, 0, 0],
            "input_mask": [1] * 9 + [0, 0],
            "segment_ids": [0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0],
            "label_ids": [1, -100, -100, -100, 0, -100, 1, -100, -100, -100, -100],
        },
        {
            "input_ids": [CLS, *[a] * 9, SEP],
            "input_mask": [1] * 11,
            "segment_ids": [0] * 11,
            "label_ids": [1] + [-100] * 10,
        },
    ]
    assert dataset.manifest["label_counts"] == {"train": {"0": 1, "1": 3}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"on_too_long": "split"}, "no --on_too_long split"),
        ({"chunk_size": 2}, "no room"),
        ({"labels": "aa"}, "not among"),
        ({"labels": "a,b"}, "spaces between them"),
        ({"labels": ["a", "a"]}, "more than once"),
        ({"labels": ["a", "b"], "regression": True}, "has no classes"),
    ],
)
def test_settings_that_cannot_work(run, settings, message):
    with pytest.raises((SettingsError, DataError), match=message):
        run("classification", examples("ab"), **settings)


def test_show_and_report_name_the_labels(run):
    tagged = find_dataset(
        str(run("token_classification", [{"tokens": ["the", "xq"], "ner_tags": ["O", "<B>"]}]).folder)
    )
    assert "⟦[CLS]⟧⟦O:⟧the ⟦<B>:⟧xq⟦[SEP]⟧" in next(shown(tagged, "train", 0, 1, as_json=False))
    page = render_report(tagged, with_samples=True, dropped_texts={})
    assert "<code>&lt;B&gt;</code>" in page and '<b class="tag">&lt;B&gt;</b>' in page
    classified = find_dataset(str(run("classification", examples([["a", "b\x1b"]]), keep_fields=["text"]).folder))
    assert 'labels: [a, b\\x1b]; text: "the 0"' in next(shown(classified, "train", 0, 1, as_json=False))


def test_verify_finds_a_label_that_is_no_class(run):
    dataset = run("classification", examples("abc"))
    assert command("verify", dataset.folder).returncode == 0
    manifest = dataset.manifest | {"labels": ["a", "b"]}
    (dataset.folder / "dataset.manifest.json").write_text(json.dumps(manifest))
    assert "label_ids has 2, and the classes are 0 to 1" in command("verify", dataset.folder).stderr


def test_both_loaders_and_tfds_read_the_features(run):
    import tensorflow_datasets as tfds

    records = [{"text": "a", "label": 0.5, "id": "é", "tags": ["x", "y"], "ranks": [-1]}]
    dataset = run("classification", records, keep_fields=["id", "tags", "ranks"], trainer="tfds")
    expected = {"label_ids": [0.5], "id": ["é".encode()], "tags": [b"x", b"y"], "ranks": [-1]}
    for record in (
        pipeline.open_dataset(dataset.folder)[0],
        next(pipeline.tf_dataset(dataset.folder).as_numpy_iterator()),
        next(tfds.builder_from_directory(dataset.folder).as_dataset(split="train").as_numpy_iterator()),
    ):
        assert {name: record[name].tolist() for name in expected} == expected


def test_the_tagger_example_learns(make):
    dataset = make(
        ROOT / "examples/labelled/birds.conll", objective="token_classification", encoder_path="sample", chunk_size=48
    )
    losses = runpy.run_path(str(ROOT / "examples/train_tagger.py"))["train"](str(dataset.folder))
    assert losses[-1] < losses[0] / 4


@pytest.mark.parametrize("name", ["train.txt", "train.tsv"])
def test_conll_under_another_name_is_advised_its_format(run, tmp_path, name):
    (tmp_path / name).write_text("the\tO\nowl\tB\n")
    with pytest.raises(DataError, match="--input_format conll"):
        run("token_classification", tmp_path / name)
    assert run("token_classification", tmp_path / name, input_format="conll").manifest["labels"] == ["B", "O"]


def test_one_example_of_two_lists_is_not_taken_for_a_table(run):
    dataset = run("sentence_classification", [{"sentences": ["a", "b"], "ner_tags": [1, 0]}])
    assert "single document" not in dataset.warnings


def test_tagged_evaluation_data_decontaminates(run, tmp_path):
    records = [{"tokens": text.split(), "ner_tags": None} for text in random_documents(3, words=(14, 14))]
    test_set = write_jsonl(tmp_path / "test.jsonl", records[:1])
    dataset = run("token_classification", records, decontaminate=test_set, on_too_long="truncate")
    assert dataset.manifest["documents"]["skipped"]["contaminated"] == 1


def test_a_long_tagged_example_is_advised_to_be_split(run):
    with pytest.raises(DataError, match="--on_too_long split"):
        run("token_classification", [{"tokens": ["a"] * 30, "ner_tags": [0] * 30}], on_too_long="skip")
