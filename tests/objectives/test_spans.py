"""Labels given as spans of characters. `test_spans_like_transformers.py` has the comparisons with transformers."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import DataError, SettingsError
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.report import render_report
from pipeline.inspection.show import shown
from pipeline.inspection.verify import Workers, verify
from tests.support import FAMILIES, ROOT, library_encoder, random_documents
from tests.tiny_tokenizers import numbered_words

EXAMPLES = ROOT / "examples/labelled"
QA = {"objective": "question_answering", "chunk_size": 64}
RELATIONS = {"objective": "relation_extraction", "chunk_size": 64}
TAGS = {"objective": "token_classification", "chunk_size": 64}


def question(context, answer, asked="what", **more):
    answers = (
        {"text": [answer], "answer_start": [context.index(answer)]} if answer else {"text": [], "answer_start": []}
    )
    return {"question": asked, "context": context, "answers": answers, **more}


def span(text, words):
    return [text.index(words), text.index(words) + len(words)]


def related(text, entities, relations=()):
    return {
        "text": text,
        "entity_list": [{"type": kind, "char_span": span(text, words)} for words, kind in entities],
        "relation_list": [
            {"predicate": predicate, "subj_char_span": span(text, subject), "obj_char_span": span(text, target)}
            for subject, predicate, target in relations
        ],
    }


def answer_in(record, context):
    """The answer's characters, found as a prediction's would be."""
    (start,), (end,) = record["start_positions"], record["end_positions"]
    return context[record["offset_mapping"][2 * start] : record["offset_mapping"][2 * end + 1]]


def show(made, number=0):
    return next(shown(find_dataset(str(made.folder)), "train", number, 1, as_json=False))


@pytest.fixture
def letters(make, tokenizers):
    """Runs a job with BERT's template, in which each single letter is one token."""
    return lambda documents, **settings: make(documents, encoder_path=tokenizers["wordpiece"], **settings)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answer_maps_back_to_its_characters(make, tokenizers, family):
    context = "Él vio 東京 😀😀 and the ﬁrst  cafe\u0301s,\nthen the water ran cold again"
    answers = ["Él", "東京", "😀😀", "ﬁrst", "cafe\u0301s,", "the water ran", "again"]
    documents = [question(context, answer) for answer in answers]
    made = make(documents, encoder_path=tokenizers[family], **QA | {"chunk_size": 128})
    assert [answer_in(record, context) for record in made.records()] == answers
    assert made.manifest["spans"] == {"read": len(answers)}
    ids = library_encoder(tokenizers[family])(context)
    assert str(ids)[1:-1] in str(made.records()[0]["input_ids"])


def test_windows_overlap_and_the_accounting_has_what_they_repeat(letters):
    context = "a b c d e f g h i j"
    documents = [
        question(context, "d e", "x y", id=7, title="t"),
        question(context, "b c d e f", "x y", id=8, title="u"),
    ]
    made = letters(documents, **QA | {"chunk_size": 9, "stride": 2, "keep_fields": ["title"], "provenance": True})
    records = made.records()
    assert [record["offset_mapping"][8:16:2] for record in records[:4]] == [
        [0, 2, 4, 6], [4, 6, 8, 10], [8, 10, 12, 14], [12, 14, 16, 18]
    ]  # fmt: skip
    positions = [(*record["start_positions"], *record["end_positions"]) for record in records]
    assert positions == [(0, 0), (5, 6), *[(0, 0)] * 6]
    assert [record["example_id"] + record["title"] for record in records] == [[b"7", b"t"]] * 4 + [[b"8", b"u"]] * 4
    assert made.manifest["tokens"]["added_by_reason"] == {"cls_and_sep": 18, "overlap": 12, "question": 12}
    assert made.manifest["spans"] == {"read": 2, "answers_in_no_window": 1} and "1 fit in no window" in made.warnings
    assert "c ⟦answer⟧d e⟦/answer⟧ f" in show(made, 1)
    assert "line 2" in show(made, 4) or ":2" in show(made, 4)


def test_what_is_too_long_is_cut_or_skipped_and_counted(letters):
    documents = [question("a b c d e f", "f"), question("a b c d e f", "a", "x " * 9), question("a b", "b")]
    settings = QA | {"chunk_size": 8}
    assert letters(documents, **settings).manifest["documents"]["skipped"]["too_long"] == 1
    assert letters(documents, on_too_long="skip", **settings).manifest["documents"]["skipped"]["too_long"] == 2
    cut = letters(documents, on_too_long="truncate", **settings)
    assert [record["end_positions"] for record in cut.records()] == [[0], [4]]
    assert cut.manifest["tokens"]["dropped"] == 2 and cut.manifest["spans"]["answers_in_no_window"] == 1
    with pytest.raises(SettingsError, match="a window has only 5 tokens"):
        letters(documents, stride=5, **settings)


def test_every_layout_of_squad_gives_the_same_shards(letters, tmp_path):
    nested = json.loads((EXAMPLES / "questions.json").read_text("utf-8"))
    rows = [
        question(
            paragraph["context"], asked["answers"] and asked["answers"][0]["text"], asked["question"], id=asked["id"]
        )
        for article in nested["data"]
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "hub.parquet")
    (tmp_path / "first.json").write_text(json.dumps({"data": nested["data"], "version": "1.1"}))
    (tmp_path / "other.json").write_text(json.dumps({"name": "birds", **nested}))
    with open(tmp_path / "table.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    expected = letters(rows, **QA)
    for path in (
        EXAMPLES / "questions.json",
        *map(tmp_path.joinpath, ("hub.parquet", "first.json", "other.json", "table.csv")),
    ):
        made = letters(path, **QA)
        assert made.shards() == expected.shards() and made.manifest["documents"]["read"] == 5
    assert {record["end_positions"][0] for record in expected.records() if record["example_id"] == [b"q3"]} == {0}
    kept = letters(EXAMPLES / "questions.json", where="not is_impossible", keep_fields=["title"], **QA)
    assert kept.manifest["documents"]["kept"] == 4 and kept.records()[-1]["title"] == [b"Swift"]


def test_copies_are_dropped_and_a_context_stays_in_one_split(letters):
    contexts = [f"{text} a b" for text in random_documents(40, words=(3, 6))]
    asked = [("x", " a"), ("x", " a"), ("x", " b"), ("y", " b")]
    documents = [question(text, answer, words, title=text) for text in contexts for words, answer in asked]
    made = letters(documents, dedupe=True, validation_fraction=0.3, keep_fields=["title"], **QA)
    train, validation = ({record["title"][0] for record in made.records(split)} for split in ("train", "validation"))
    assert made.manifest["documents"]["skipped"]["duplicate"] == 40
    assert len(validation) > 5 and len(train) + len(validation) == 40


@pytest.mark.parametrize(
    ("settings", "record", "message"),
    [
        (QA, question("a b c", "b") | {"context": "a  b c"}, r'not spell.*" " at 2 to 3.*given as "b"'),
        (QA, question("a b c", "c") | {"context": "a b"}, r'outside its text.*4 to 5 of the 3 characters of "a b"'),
        (QA | {"ftfy": True}, question("a b", "b") | {"context": "ﬁ c"}, '"c" at 2 to 3.*given as "b"'),
        (QA, question("a", "a") | {"answers": {"text": ["a"]}}, 'no "answer_start"'),
        (QA, question("a \u200b b", "\u200b"), "gives no token"),
        (RELATIONS, related("a b c", [("c", "X")]) | {"text": "a"}, "outside its text"),
        (TAGS, {"text": "a b", "spans": [{"start": 0, "end": 1, "label": "X", "text": "b"}]}, '"a" at.*given as "b"'),
        (TAGS, {"text": "a b c", "label": [[0, 3, "X"], [2, 5, "Y"]]}, 'overlap.*"a b" and "b c"'),
        (TAGS, {"text": "a b", "label": [[2, 1, "X"]]}, "is empty"),
        (TAGS, {"text": "a b", "label": [[0, 1.5, "X"]]}, "not a whole number"),
        (TAGS, {"text": "a b", "tokens": ["a", "b"], "labels": ["O", "O"]}, '--tags_field "labels"'),
    ],
)
def test_a_bad_span_is_a_bad_record(letters, settings, record, message):
    with pytest.raises(DataError, match=f"(?s)line 1.*{message}"):
        letters([record], **settings)


def test_a_span_that_cuts_a_token_takes_all_of_it_and_is_counted(letters):
    made = letters([question("a water b", "ate"), question("a water b", " water ")], **QA)
    assert [answer_in(record, "a water b") for record in made.records()] == ["water", "water"]
    assert made.manifest["spans"] == {"read": 2, "cut_a_token": 1}


def test_entities_and_relations_are_in_the_windows_that_hold_them(letters):
    relations = [("a b", "near", "d"), ("d", "after", "a b"), ("a b", "near", "h"), ("h", "after", "f")]
    document = related("a b c d e f g h", [("a b", "Y"), ("d", "X"), ("d", "X"), ("h", "X")], relations)
    made = letters([document, related("x", [])], **RELATIONS | {"chunk_size": 7, "stride": 2})
    assert (made.manifest["entity_types"], made.manifest["predicates"]) == (["X", "Y"], ["after", "near"])
    assert [record["entities"] for record in made.records()] == [[1, 3, 1, 4, 5, 0], [1, 2, 0, 5, 6, 0], []]
    assert [record["relations"] for record in made.records()] == [[1, 3, 4, 5, 1, 4, 5, 1, 3, 0], [5, 6, 3, 4, 0], []]
    assert made.manifest["spans"]["relations_in_no_window"] == 1
    assert made.manifest["label_counts"]["train"] == {
        "entity:X": 3,
        "entity:Y": 1,
        "relation:after": 2,
        "relation:near": 1,
    }
    assert "⟦Y⟧a b⟦/Y⟧ c ⟦X⟧d⟦/X⟧ e" in show(made) and 'near("a b", "d"); after("d", "a b")' in show(made)
    dataset = find_dataset(str(made.folder))
    assert "is valid" in verify(dataset, None, Workers(1, ())).lines[0]
    assert '<b class="tag">/Y</b>' in render_report(dataset, with_samples=True, dropped_texts={})


def test_labels_fix_the_ids_of_types_and_predicates(letters):
    documents = [related("a b", [("a", "X")], [("a", "p", "b")])]
    (record,) = letters(documents, labels=["relation:q", "entity:Y", "relation:p", "entity:X"], **RELATIONS).records()
    assert (record["entities"], record["relations"]) == ([1, 2, 1], [1, 2, 2, 3, 1])
    with pytest.raises(SettingsError, match="entity:PERSON"):
        letters(documents, labels=["X", "p"], **RELATIONS)


@pytest.mark.parametrize("family", ["wordpiece", "bpe", "sentencepiece"])
def test_an_added_token_is_an_entity(make, tokenizers, family):
    documents = [related("the CT of 新冠 is 5mm³ wide", [("CT", "X"), ("新冠", "X"), ("mm³", "X")])]
    added = ["CT", "新冠", "mm³"]
    made = make(documents, encoder_path=tokenizers[family], add_tokens=added, **RELATIONS)
    text = show(made).lower().replace(" ", "")
    assert all(f"⟦X⟧{token}⟦/X⟧".lower() in text for token in added)
    entities = made.records()[0]["entities"]
    assert [stop - start for start, stop in zip(entities[::3], entities[1::3], strict=True)] == [1, 1, 1]


def _region(start, end, name):
    return {"start": start, "end": end, "text": "a b c d"[start:end], "labels": [name]}


def _task(*annotations):
    return {"data": {"text": "a b c d"}, "annotations": list(annotations)}


_RESULT = [
    {"type": "labels", "value": _region(0, 3, "X")},
    {"type": "relation"},
    {"type": "labels", "value": _region(6, 7, "Y")},
]
_OBJECTS = [{"start": 0, "end": 3, "label": "X"}, {"start": 6, "end": 7, "label": "Y"}]
_OFFSETS = [{"start_offset": item["start"], "end_offset": item["end"], "label": item["label"]} for item in _OBJECTS]
_PRODIGY = {"_task_hash": 1, "answer": "accept", "tokens": [{"text": "a", "start": 0, "end": 1, "id": 0}]}
# A record with spans, one without, and any that hold no example.
EXPORTS = {
    "doccano": [{"label": [[6, 7, "Y"], [0, 3, "X"]]}, {"label": []}],
    "doccano with relations": [{"entities": _OFFSETS, "relations": []}, {"entities": []}],
    "doccano 1.2": [{"annotations": _OFFSETS}, {"annotations": []}],
    "spaCy": [{"ents": _OBJECTS, "tokens": _PRODIGY["tokens"]}, {"ents": []}],
    "Prodigy": [_PRODIGY | {"spans": _OBJECTS}, _PRODIGY, _PRODIGY | {"spans": _OBJECTS, "answer": "reject"}],
    "Label Studio": [_task({"was_cancelled": True, "result": []}, {"result": _RESULT}), _task({"result": []}), _task()],
    "JSON-MIN": [{"label": [_region(0, 3, "X"), _region(6, 7, "Y")], "annotation_id": 1}, {"annotation_id": 2}],
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_the_spans_of_annotation_tools_become_tags(letters, tool):
    made = letters([record if "data" in record else {"text": "a b c d"} | record for record in EXPORTS[tool]], **TAGS)
    names = made.manifest["labels"]
    tags = [[names[label] for label in record["label_ids"][1:5]] for record in made.records()]
    assert tags == [["B-X", "I-X", "O", "B-Y"], ["O"] * 4]


def test_tagged_spans_are_split_and_may_share_a_token(letters):
    document = {"body": "a b water c d", "found": [[2, 6, "X"], [6, 11, "Y"]]}
    made = letters([document], text_field="body", spans_field="found", **TAGS | {"chunk_size": 5})
    names = made.manifest["labels"]
    tags = [[names[label] for label in record["label_ids"] if label != -100] for record in made.records()]
    assert tags == [["O", "B-X", "I-X"], ["B-Y", "O"]] and made.manifest["spans"]["cut_a_token"] == 2


def tagged(made):
    names = made.manifest["labels"]
    return [" ".join(names[label] for label in record["label_ids"] if label != -100) for record in made.records()]


def test_a_long_text_is_cut_outside_its_entities(letters):
    documents = [{"text": "a b c d e f g h", "label": [[4, stop, "X"]]} for stop in (9, 11)]
    assert tagged(letters(documents, **TAGS | {"chunk_size": 5})) == [
        *("O O", "B-X I-X I-X", "O O O"),
        *("O O B-X", "I-X I-X I-X", "O O"),  # it fits in no record
    ]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32-le"])
@pytest.mark.parametrize("more", [{}, {"Comments": []}])
def test_positions_after_an_emoji_count_as_doccano_or_as_python_does(letters, encoding, more):
    def position(before):
        return len(before.encode(encoding)) // len("a".encode(encoding))

    texts = [("😀😀 the ", "water", " the"), ("😀 the ", "water", ""), ("the ", "😀", " the")]
    documents = [
        {"text": before + entity + after, "label": [[position(before), position(before + entity), "X"]], **more}
        for before, entity, after in texts
    ]
    assert tagged(letters(documents, **TAGS)) == ["O O B-X O", "O O B-X", "O B-X O"]


def test_a_text_without_spaces_counts_as_the_tool_that_wrote_it(letters):
    document = {"text": "😀我去東京了", "label": [[3, 5, "X"]]}
    exported = document | {"label": [[4, 6, "X"]], "Comments": []}
    assert tagged(letters([document, exported], **TAGS)) == ["O O O B-X I-X O"] * 2


def test_label_studio_spells_a_line_break_in_a_span_with_a_backslash(letters):
    document = {"text": "a\nb c", "label": [{"start": 0, "end": 3, "text": r"a\nb", "labels": ["X"]}]}
    assert tagged(letters([document], **TAGS)) == ["B-X I-X O"]


C4 = "c4:min_num_sentences=0"


@pytest.mark.parametrize(
    ("settings", "context", "answer", "changed"),
    [
        ({"ftfy": True}, "cafÃ© &amp; ﬁg … the water, the water", "water, the", "water, the"),
        ({"filter": ["pii"]}, "ask a@b.org or c@d.org for water", "c@d.org", "email@example.com"),
        ({"filter": [C4]}, "water\nIt was[12] the water here.", "water here", "water here"),
    ],
)
def test_spans_move_with_the_text(make, settings, context, answer, changed):
    made = make([question(context, answer, "what is it")], **settings, **QA | {"chunk_size": 128})
    assert f"⟦answer⟧{changed}⟦/answer⟧" in show(made) and "changed context" in made.warnings


@pytest.mark.parametrize(("step", "text"), [("pii", "ask water@b.org"), (C4, "water\nIt was the water here.")])
def test_a_span_that_cannot_follow_a_step_is_a_bad_record(letters, step, text):
    with pytest.raises(DataError, match=r'a step removes a span.*"water"'):
        letters([{"text": text, "label": [[*span(text, "water"), "X"]]}], filter=[step], **TAGS)


def test_kept_fields_are_masked_after_several_steps(letters):
    document = question("menu\nWrite to ada@b.org today.", "ada@b.org", "what is it")
    made = letters([document], filter=[C4, "pii"], keep_fields=["context", "answers.text"], **QA)
    (record,) = made.records()
    assert record["context"] == [b"Write to email@example.com today."]
    assert record["answers.text"] == [answer_in(record, record["context"][0])] == [b"email@example.com"]


def test_a_function_that_moves_the_text_must_move_the_spans(letters):
    documents = [{"text": "a b", "label": [[2, 3, "X"]]}]
    with pytest.raises(DataError, match="has not moved the spans"):
        letters(documents, filter=[lambda record: record | {"text": "c a b"}], **TAGS)
    moved = letters(documents, filter=[lambda record: {"text": "c a b", "label": [[4, 5, "X"]]}], **TAGS)
    assert "⟦B-X:⟧b" in show(moved)


def test_a_template_may_build_the_question_but_not_the_text_under_the_spans(letters):
    documents = [question("a b c", "b", "x") | {"passage": "a b c", "context": None}]
    made = letters(documents, field=["question=y [MASK] {{ question }}", "context={{ passage }}"], filter=["pii"], **QA)
    assert "y⟦[MASK]⟧ x⟦[SEP]⟧a ⟦answer⟧b⟦/answer⟧ c" in show(made)
    with pytest.raises(SettingsError, match="would move the text"):
        letters(documents, field=["text={{ title }} {{ text }}"], **TAGS)


def test_transformers_gets_the_answers_without_padding(letters):
    made = letters([question("a b c", "b c", "x", id="q")], trainer="transformers", **QA)
    (row,) = pq.read_table(made.shard_paths()[0]).to_pylist()
    assert (row["start_positions"], row["end_positions"], row["example_id"]) == (4, 5, "q")
    assert row["offset_mapping"] == [0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 0, 0]
    assert row["token_type_ids"] == [0, 0, 0, 1, 1, 1, 1] and "⟦answer⟧b c⟦/answer⟧" in show(made)
    made = letters([related("a b", [("a", "X")], [("a", "p", "b")])], trainer="transformers", **RELATIONS)
    assert made.records()[0]["relations"] == [1, 2, 2, 3, 0] and 'p("a", "b")' in show(made)
    assert "is valid" in verify(find_dataset(str(made.folder)), None, Workers(1, ())).lines[0]


def test_the_work_grows_no_faster_than_the_text(tokenizers):
    from pipeline.tokenization.offsets import Aligner
    from pipeline.tokenization.prepare import prepare_tokenizer
    from pipeline.tokenization.tokenizer import TokenizerNeeds

    prepared = prepare_tokenizer(pipeline.Config(encoder_path=tokenizers["wordpiece"]), TokenizerNeeds(separator=False))

    class Counting:
        vocabulary = prepared.tokenizer.vocabulary
        characters = 0

        def encode(self, texts):
            self.characters += sum(map(len, texts))
            return prepared.tokenizer.encode(texts)

    def work(count):
        counting = Counting()
        tokens = Aligner(counting, prepared.info).encode("the wa😀ter 東 " * count + "😀" * 10 * count)
        assert (tokens.starts[-1], tokens.stops[-1]) == (13 * count, 23 * count)
        return counting.characters

    assert work(1000) < 15 * work(100)


def test_a_tokenizer_of_whole_words_has_offsets_too(make, tmp_path):
    context = "w2 w33 unknown w4 w999 w5"
    documents = [question(context, answer) for answer in context.split()]
    made = make(documents, encoder_path=numbered_words(tmp_path / "words", 50), **QA)
    assert [answer_in(record, context) for record in made.records()] == context.split()
