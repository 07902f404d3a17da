"""Each filter's answers, document by document."""

import datetime
import decimal
import random
import re
from collections import Counter

import pytest

from pipeline.filters import filter_class
from pipeline.filters.base import Candidate, FilterFailed
from pipeline.settings.filters import FilterSpec

PROSE = (
    "The ferry leaves the northern pier at dawn, and crosses to the island in about forty minutes. Most passengers "
    "are teachers or nurses who have made that trip for years. They sit with their coffee beside the windows, while "
    "gulls follow the wake. In winter the crossing can be rough, so the captain sometimes waits for calmer water."
)


def judge(kind, argument, texts, data=b""):
    """The detail of each text's drop, or None if it is kept."""
    one = filter_class(kind)(FilterSpec(kind, argument, kind), data)
    records = [text if isinstance(text, dict) else {"text": text} for text in texts]
    return [drop and drop.detail for drop in one.judge([Candidate(record, record.get("text")) for record in records])]


QUALITY = {
    None: PROSE,
    "min_doc_words": " ".join(PROSE.split()[:49]) + " ... ! ?",
    "max_doc_words": "the word and " * 33_334,
    "min_avg_word_length": "to be of it " * 20,
    "max_avg_word_length": "the and " + "internationalisation " * 60,
    "max_non_alpha_words_ratio": PROSE + " 2024" * 12,
    "min_stop_words": "the river runs past green fields " * 10,
    "max_symbol_word_ratio": PROSE + " tag#tag" * 9,
    "max_bullet_lines_ratio": "- " + PROSE.replace(". ", ".\n • "),
    "max_ellipsis_lines_ratio": PROSE.replace(". ", "...\n", 2),
}


def test_each_quality_rule_and_its_switch():
    assert judge("gopher_quality", "", QUALITY.values()) == list(QUALITY)
    for rule in filter(None, QUALITY):
        assert judge("gopher_quality", f"{rule}=0", [QUALITY[rule]]) == [None]
    assert judge("gopher_quality", "", [" ".join(PROSE.split()[:50])]) == [None]
    assert judge("gopher_quality", "stop_words=river past", [QUALITY["min_stop_words"]]) == [None]


def repetition_by_definition(text):
    """The first n-gram rule that a line of plain words breaks."""
    words = text.split()
    for size, limit in ((2, 0.2), (3, 0.18), (4, 0.16)):
        ngrams = Counter(" ".join(words[at : at + size]) for at in range(len(words) - size + 1))
        if any(len(ngram) * count / len(text) > limit for ngram, count in ngrams.most_common(1)):
            return f"top_{size}_gram"
    for size, limit in zip(range(5, 11), (0.15, 0.14, 0.13, 0.12, 0.11, 0.1), strict=True):
        seen, repeated, at = set(), 0, 0
        while at + size <= len(words):
            ngram = "".join(words[at : at + size])
            repeated += len(ngram) * (ngram in seen)
            at += size if ngram in seen else 1
            seen.add(ngram)
        if repeated / len(text) > limit:
            return f"dup_{size}_gram"
    return None


def test_ngram_rules_match_their_definition_in_any_batch():
    rng = random.Random(0)
    pool = re.findall("[a-z]+", PROSE)
    texts = []
    for _ in range(600):
        words = rng.choices(pool, k=rng.randint(1, 120))
        texts.append(" ".join(words + words[: rng.randint(0, 20)] * rng.randint(0, 2)))
    expected = list(map(repetition_by_definition, texts))
    assert len(set(expected)) >= 9
    assert judge("gopher_repetition", "", texts) == expected
    assert [judge("gopher_repetition", "", [text])[0] for text in texts[:100]] == expected[:100]


def test_line_rules():
    sentences = PROSE.split(". ")
    texts = {
        "dup_para_frac": PROSE + "\n\nMenu" * 3,
        "dup_para_char_frac": "\n\n".join([*"abcd", PROSE, PROSE]),
        "dup_line_frac": PROSE + "\nMenu" * 3,
        "dup_line_char_frac": "\n".join([*"abcd", PROSE, PROSE]),
        None: "\n".join([*sentences, "Menu", "Menu"]),
    }
    assert judge("gopher_repetition", "", texts.values()) == list(texts)


@pytest.mark.parametrize("kind", ["gopher_quality", "gopher_repetition"])
def test_an_answer_does_not_depend_on_the_neighbours(kind):
    rng = random.Random(1)
    alphabet = "aB1 .'-(\n…©中😀\0"
    texts = [rng.choice("x.'") + "".join(rng.choices(alphabet, k=rng.randint(0, 30))) for _ in range(300)]
    argument = "min_doc_words=2,min_avg_word_length=2,min_stop_words=0" if kind == "gopher_quality" else ""
    assert judge(kind, argument, texts) == [judge(kind, argument, [text])[0] for text in texts]


def test_language():
    german = "Die Fähre verlässt den Hafen im Morgengrauen und erreicht die Insel nach vierzig Minuten."
    french = "Le bateau quitte le port à l'aube et arrive sur l'île quarante minutes plus tard. "
    texts = [PROSE, german, french, PROSE + french * 100]
    assert judge("language", "en,de", texts) == [None, None, "detected fr", "detected fr"]


@pytest.mark.parametrize(
    ("expression", "kept", "dropped"),
    [
        ("meta.score >= 3", [{"meta": {"score": 3}}, {"meta.score": "10"}], [{"meta": {"score": None}}, {}]),
        ("n < 3 or ok == true", [{"ok": True}, {"ok": "True", "n": ""}], [{"n": float("nan")}, {"n": "3.0"}]),
        ("n * 2 > 3", [{"n": 2}], [{"n": 1}, {}]),
        ("a + b < 10", [{"a": "1", "b": "2"}, {"a": "1.5", "b": 8}], [{"a": "9", "b": "1"}, {"a": "1", "b": ""}]),
        ("-a / b * 2 - 1 == -4", [{"a": "3", "b": "2"}], [{"a": "", "b": "2"}]),
        ("[a, b]|sum|abs == 3 and a|round == -1", [{"a": "-1.25", "b": "-1.75"}], [{"a": "-1", "b": "2"}]),
        ("a + '0' == '10' and a + b == '1x'", [{"a": "1", "b": "x"}], [{"a": "2", "b": "x"}]),
        ("n|default(5) > 3", [{"n": ""}, {"n": " "}, {"n": "4"}], [{"n": "0"}]),
        ("n is defined and n is number", [{"n": "0"}, {"n": 2}], [{"n": ""}, {"n": "x"}]),
        pytest.param(" or ".join(f"n == {n}" for n in range(2000)), [{"n": 1999}], [{"n": 2000}], id="many terms"),
        pytest.param(" + ".join(["n"] * 300) + " == 600", [{"n": "2"}], [{"n": 1}], id="a long sum"),
        ("'art' in tags", [{"tags": "['art', 'news']"}, {"tags": "smart"}], [{"tags": '["smart"]'}]),
        ("n|float < 1", [{"n": "0.5"}], [{"n": None}]),
        ("n|float < 3", [{"n": "0"}], [{"n": ""}]),
        ("n is none", [{}, {"n": None}, {"n": ""}], [{"n": 0}, {"n": "0"}]),
        ("n != none", [{"n": 0}, {"n": "a"}], [{}, {"n": None}, {"n": ""}]),
        ("n == ''", [{"n": ""}], [{"n": "a"}]),
        ("not spam", [{"spam": "False"}, {"spam": "0"}, {"spam": ""}], [{"spam": "true"}, {"spam": "yes"}]),
        ("a > b", [{"a": "10", "b": "9"}, {"a": "y", "b": "x"}], [{"a": "9", "b": "10"}, {"a": "1", "b": ""}]),
        ("a == b", [{"a": "1.1", "b": "1.1"}], [{"a": "1.10", "b": "1.1"}]),
        ("n in [1, 'b']", [{"n": "1"}, {"n": "b"}], [{"n": 2}, {}]),
        ("url.endswith('.org')", [{"url": "a.org"}], [{"url": "a.com"}, {"url": None}]),
        ("meta.items == 1", [{"meta": {"items": 1}}], [{"meta": {}}]),
        ("this['word count'] > 5", [{"word count": 6}], [{"word count": 5}]),
        ("day >= '2020-02'", [{"day": datetime.date(2020, 3, 1)}], [{"day": "2020-01-31"}]),
        ("n == 0.1", [{"n": decimal.Decimal("0.10")}], [{"n": decimal.Decimal("NaN")}]),
        ("n|default(none) >= 10", [{"n": 10}], [{"n": 9}, {}]),
        ("'a' in tags and tags[0] != 'b'", [{"tags": ["a"]}], [{"tags": ["b", "a"]}, {"tags": None}]),
    ],
)
def test_where(expression, kept, dropped):
    is_kept = [answer is None for answer in judge("where", expression, kept + dropped)]
    assert is_kept == [True] * len(kept) + [False] * len(dropped)


def test_where_runs_in_the_sandbox():
    with pytest.raises(FilterFailed, match="may not use __class__"):
        judge("where", "text.__class__", ["a"])
