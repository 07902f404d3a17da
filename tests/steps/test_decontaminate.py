"""What --decontaminate takes as evidence, and how it reads evaluation files."""

import json
import tempfile
import zipfile
from pathlib import Path

import pytest

from pipeline import Config, PipelineError, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.steps.decontaminate.files import index_evaluation_texts
from tests.readers.writers import save
from tests.steps.support import batch_of, details, load_step
from tests.steps.test_rules import PROSE

QUESTIONS = [
    "Which small, brown bird sings loudest in northern hedges?",
    "How many legs do three spiders, and two beetles, have between them in all?",
    "Which metal turns green on old roofs after years of rain?",
]
RULE = "You are a careful helper who answers each question in one short sentence and never guesses."
LEAVES = "Why do leaves turn yellow?"
CHOICES = ["Their pigment breaks down", "Sunlight", "Frost paints them", "Yellow sap"]


def load(files, **settings):
    """The filter for files that are given by name, as their text or as a list of records."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
            Path(folder, name).write_text(text, newline="")
        config = Config(input_dir=[folder], decontaminate=[folder], **settings)
        return load_step("contaminated", data=index_evaluation_texts([folder], config, Sizes())[0])


def hits(files, texts, **settings):
    return [drop is not None for drop in details(load(files, **settings), texts)]


def contaminated(evaluation, texts, ngram=13):
    records = [{"text": text} for text in [*evaluation, "a b c d e f g h"]]
    return hits({"a.jsonl": records}, texts, decontaminate_ngram=ngram)


def test_thirteen_words_match_and_twelve_do_not():
    words = PROSE.split()
    for start in range(len(words) - 12):
        texts = [f"Look: {' '.join(words[start : start + size])} etc" for size in (13, 12)]
        assert contaminated([PROSE], texts) == [True, False]
    assert contaminated([PROSE], [" ".join(words[:7]), " ".join(words[7:14])]) == [False, False]
    assert contaminated([PROSE], [" ".join(words[3:8]), " ".join(words[3:7])], ngram=5) == [True, False]


def test_a_short_item_matches_whole_whatever_its_case_punctuation_and_spacing():
    item = "Isn't the well-known café open on Sundays?"
    same = ["ISNT THE WELLKNOWN CAFÉ OPEN ON SUNDAYS", "Q: isn’t  the\nwell known cafe\u0301, open... on Sundays! A"]
    other = [item.replace("Sundays", "Sundaysx"), f"x{item}", item.removesuffix("Sundays?")]
    assert contaminated([item], same + other) == [True, True, False, False, False]
    assert contaminated(["one two three four five six seven"], ["one two three four five six seven"]) == [False]


def test_a_passage_is_found_anywhere_in_a_long_text():
    passage = " ".join(PROSE.split()[:13])
    texts = ["filler " * count + passage + " more" * 5000 for count in (0, 37_440, 37_449, 39_785, 100_000)]
    assert contaminated([PROSE], texts) == [True] * 5


def test_a_passage_does_not_match_across_the_parts_of_a_document():
    words = QUESTIONS[0].split()
    halves = [" ".join(words[:4]), " ".join(words[4:])]
    candidates = [halves, ["Hello", QUESTIONS[0], "Wren"]]
    assert hits({"a.txt": QUESTIONS[0]}, candidates) == [False, True]


def test_letters_of_scripts_without_spaces_weigh_less_than_words():
    chinese = "渡轮在黎明时分离开北边的码头然后慢慢驶向远处海上的那座小岛"
    assert contaminated([chinese], [f"他说{chinese[2:24]}。", f"他说{chinese[2:23]}。"]) == [True, False]
    assert contaminated([chinese[:14], "以上说法都是不正确的"], [chinese, "以上说法都是不正确的"]) == [True, False]
    thai = "เรือข้ามฟากออกจากท่าเรือทางเหนือตอนรุ่งสางและไปถึงเกาะในเวลาประมาณสี่สิบนาทีถ้าทะเลสงบและไม่มีลมแรง"
    assert contaminated([thai], [thai, thai[:40]]) == [True, False]


def test_bare_numbers_are_no_evidence():
    run = " ".join(map(str, range(1, 20)))
    evaluation = [f"assert page([{run}]) == 190", "0 0 0 0 1 1 1 1", "What is 17 + 25 + 31 + 48 + 52 + 66?"]
    texts = [f"Page {run} Next", "00001111", "What is 17+25+31+48+52+66", evaluation[0]]
    assert contaminated(evaluation, texts) == [False, False, True, True]
    with pytest.raises(SettingsError, match="bare numbers"):
        load({"a.txt": run})


TITLE = "Questions of the quiz night in the village hall, as exported on Monday"


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("above", ["", "\ufeff", "\ufeffsep={0}\r\n", f"{TITLE}\n\n", f"# {TITLE}\n# v2\n"])
@pytest.mark.parametrize(
    "header", ["", "id{0}question{0}A{0}B{0}C{0}D{0}answer\r\n", "{0}Frage{0}1{0}2{0}3{0}4{0}Lösung\n"]
)
def test_a_table_is_read_however_it_was_saved(separator, above, header):
    questions = [f'"{question}"' if separator in question else question for question in [*QUESTIONS, LEAVES]]
    rows = [separator.join([str(number), question, *CHOICES, "A"]) for number, question in enumerate(questions)]
    table = (above + header).format(separator) + "\r\n".join(rows)
    texts = [*QUESTIONS, " ".join([LEAVES, *CHOICES]), LEAVES, TITLE]
    assert hits({"a.csv": table}, texts) == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("a.csv", "\n".join(QUESTIONS)),
        ("a.csv", "\n".join(["question", *QUESTIONS])),
        ("a.csv", "\n".join(f"{question}~text" for question in QUESTIONS)),
        ("a.csv", "\n".join(f'1, "{question}", no' for question in QUESTIONS)),
        ("a.tsv", "\n".join(f'{question}\t"tall' for question in QUESTIONS)),
        ("a.txt", "\n".join(f"7\t{question}\tyes" for question in QUESTIONS)),
    ],
)
def test_odd_tables(name, table):
    assert hits({name: table}, QUESTIONS) == [True] * 3


@pytest.mark.parametrize(
    "table",
    [
        f"{RULE}\n{QUESTIONS[0]}\n{QUESTIONS[0]} Say.",
        f"{RULE},a,b\nA keyboard is,input,output\n",
        f"# {RULE} Why?,a,b\nWhy not?,c,d\n",
    ],
)
def test_a_first_item_is_not_taken_for_a_title(table):
    assert hits({"a.csv": table, "empty.csv": "", "blank.tsv": " \n"}, [RULE]) == [True]


def test_a_table_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("test/a.csv", ",".join([LEAVES, *CHOICES, "A"]))
    paths = [str(tmp_path / "a.zip")]
    data, _ = index_evaluation_texts(paths, Config(input_dir=paths), Sizes())
    assert details(load_step("contaminated", data=data), [" ".join([LEAVES, *CHOICES])])[0]


LETTERED = [f"{letter}. {choice}" for letter, choice in zip("ABCD", CHOICES, strict=True)]


@pytest.mark.parametrize(
    "record",
    [
        {"id": "q1", "subject": "plant science", "choices": CHOICES, "question": LEAVES, "answer": 0},
        {"Question": LEAVES, **dict(zip("ABCD", CHOICES, strict=True)), "Answer": "A"},
        {"question": LEAVES, "options": dict(zip("ABCD", CHOICES, strict=True))},
        {"question": LEAVES, "choices": {"text": CHOICES, "label": list("1234")}},
        {"question": {"stem": LEAVES, "choices": [{"text": choice, "label": "A"} for choice in CHOICES]}},
        {"examples": [{"input": LEAVES, "target_scores": dict.fromkeys(CHOICES, 0)}, {"input": "Why not?"}]},
        {"passage": PROSE, "query": LEAVES, "options": LETTERED},
        {"question": LEAVES, "choices": str(CHOICES)},
        {"question": LEAVES, "options": " ".join(LETTERED)},
        {"messages": [{"role": "user", "content": "\n".join([LEAVES, *LETTERED, "Answer:"])}]},
        {"Frage": LEAVES, "Antworten": CHOICES},
    ],
)
def test_a_short_question_is_protected_together_with_its_choices(record):
    copies = [
        "\n".join([LEAVES, *CHOICES]),
        "\n".join([f"Question 7: {LEAVES}", "Pick one:", *LETTERED]),
        LEAVES + "".join(f" ({number}) {choice}" for number, choice in enumerate(reversed(CHOICES))),
        LEAVES + "".join(f'<li class="option">Option II: {choice}</li>' for choice in CHOICES),
    ]
    others = [
        LEAVES,
        ", ".join(CHOICES[::-1]),
        f"{LEAVES} Sunlight.",
        f"{LEAVES}{' far' * 100} {' '.join(CHOICES[::-1])}",
    ]
    assert hits({"a.jsonl": [record]}, copies + others) == [True] * 4 + [False] * 4


def test_choices_may_be_numbers_or_chinese():
    records = [{"question": "Legs of a spider?", "choices": [4, 6, 8, 10]}]
    records.append({"question": "最长的河是", "choices": ["长江", "黄河", "珠江", "淮河"]})
    texts = ["Legs of a spider? a) 4 b) 6 c) 8 d) 10", "最长的河是（ ）①长江②黄河③珠江④淮河", "最长的河是长江。"]
    assert hits({"a.jsonl": records}, texts) == [True, True, False]


def chat(question):
    return {"messages": [{"role": "system", "content": RULE}, {"role": "user", "content": question}]}


OWN = [*QUESTIONS, "Name a river."]


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": list(map(chat, OWN))},
        {"a.json": [{"data": list(map(chat, OWN))}]},
        {"a.jsonl": [{"prompt": f"{RULE} {question}"} for question in OWN]},
        {"a.jsonl": list(map(chat, OWN)), "b.jsonl": [{"q": f"Why {number}?"} for number in range(9)]},
        {"a.txt": "\n".join(f"{RULE} {question}" for question in OWN)},
        {f"{number}.jsonl": [chat(question)] for number, question in enumerate(OWN)},
        {f"{number}.txt": f"{RULE}\n{question}" for number, question in enumerate(OWN)},
    ],
)
def test_text_that_most_items_share_is_no_evidence(files):
    texts = [RULE, f"{RULE} Which way is north?", *QUESTIONS, f"{RULE} Name a river."]
    assert hits(files, texts) == [False] * 2 + [True] * 4


def test_a_shared_question_with_shared_choices_is_no_evidence():
    records = [{"question": RULE, "choices": ["good", "bad"], "review": review} for review in OWN]
    assert hits({"a.jsonl": records}, [f"{RULE} good or bad", QUESTIONS[0]]) == [False, True]


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": [{"question": PROSE}]},
        {"a.jsonl": [{"id": number, "question": PROSE, "answer": answer} for number, answer in enumerate(OWN)]},
        {"a.jsonl": [{"question": PROSE}, {"question": PROSE, "hint": RULE}]},
        {"a.jsonl": [{"context": PROSE, "question": question} for question in OWN]},
        {"a.jsonl": [{"q": f"{PROSE} {question}"} for question in OWN[:2]] + [{"q": question} for question in OWN]},
        {"a.jsonl": [{"question": PROSE}], "b.csv": f'"{PROSE}",1', "c.txt": PROSE},
        {"a.txt": f"{PROSE}\n{OWN[0]}", "b.txt": f"{PROSE}\n{OWN[1]}"},
    ],
)
def test_a_real_item_stays_protected_however_often_it_stands(files):
    assert hits(files, [PROSE[100:]]) == [True]


def test_a_hit_names_a_bounded_number_of_files():
    files = {f"{number}.jsonl": [{"question": RULE}] for number in range(30)}
    batch = batch_of([RULE])
    load(files)(batch)
    assert len(batch.counters["hits_by_evaluation_file"]) == 10


@pytest.mark.parametrize(
    ("setting", "raw", "clean"),
    [("ftfy", "the cafÃ© &amp; bar", "the café & bar"), ("wikitext_detokenize", "the N cafe bars", "the 1 cafe bars")],
)
def test_both_sides_are_cleaned_alike(setting, raw, clean):
    files = {"a.jsonl": [{"question": f"Who has run {raw} for many years?"}]}
    texts = [f"Who has run {clean} for many years?"]
    assert hits(files, texts) + hits(files, texts, **{setting: True}) == [False, True]


@pytest.mark.parametrize(
    ("name", "content", "fix"),
    [
        ("folder/a.xyz", b"words", "Name files of a kind"),
        ("folder/a.png", b"words", "Name files of a kind"),
        ("a.txt", b"a\0" * 50, "Name files of a kind"),
        ("a.txt", b'{"q": 1}\n{"q": 2}\n', "Name files of a kind"),
        ("a.json", b'[{"q": "\xff"}]', "Name files of a kind"),
        ("a.json", b'[{"q": 1}] 2', "Name files of a kind"),
        ("a.tfrecord", b"not a TFRecord file at all", "Name files of a kind"),
        ("folder/en-pages-articles.xml", b"words", "en-pages-articles.xml is a MediaWiki dump"),
        ("a.jsonl.gz", b"\x1f\x8b\x08\0\0", "Download or write it again"),
        ("a.json", b'[{"q": 1}, ', "Fix the file"),
    ],
)
def test_no_advice_names_the_flags_of_the_corpus(tmp_path, name, content, fix):
    save(tmp_path, name, content)
    with pytest.raises(PipelineError, match=r"^--decontaminate: ") as raised:
        index_evaluation_texts([str(tmp_path / name.partition("/")[0])], Config(), Sizes())
    assert raised.value.fix.startswith(fix)
