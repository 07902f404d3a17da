"""Each filter's answers, document by document."""

import datetime
import decimal
import random
import re
from collections import Counter

import pytest

from pipeline import DataError
from tests.steps.support import details, load_step

PROSE = (
    "The ferry leaves the northern pier at dawn, and crosses to the island in about forty minutes. Most passengers "
    "are teachers or nurses who have made that trip for years. They sit with their coffee beside the windows, while "
    "gulls follow the wake. In winter the crossing can be rough, so the captain sometimes waits for calmer water."
)


def judge(kind, argument, texts, data=b""):
    """The detail of each text's drop, or None if it is kept."""
    return details(load_step(kind, argument, data), texts)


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


OTHER_SCRIPTS = {
    "ja": "渡し船は夜明けに北の桟橋を出て、およそ四十分で島に着きます。乗客の多くは、何年もこの船で通っている先"
    "生や看護師です。みんな窓のそばでコーヒーを飲み、かもめが後を追いかけてきます。冬は海が荒れるので、船"
    "長が波の静まるのを待つこともあります。春には新しい船が来る予定で、村の人たちは楽しみにしています。",
    "zh": "渡轮在黎明时分离开北边的码头，大约四十分钟后到达小岛。乘客大多是教师、护士和工人，他们已经往返了许多"
    "年。大家坐在窗边喝茶，海鸥跟着船尾飞。冬天风浪很大，船长有时会等海面平静下来再出发。明年春天会有一艘"
    "新船，能装十二辆汽车。",
    "th": "เรือข้ามฟากออกจากท่าเรือทางเหนือตอนรุ่งสาง และไปถึงเกาะในเวลาประมาณสี่สิบนาที "
    "ผู้โดยสารส่วนใหญ่เป็นครูหรือพยาบาลที่เดินทางแบบนี้มาหลายปี พวกเขานั่งดื่มกาแฟข้างหน้าต่าง "
    "ขณะที่นกนางนวลบินตามท้ายเรือ ในฤดูหนาวทะเลอาจมีคลื่นแรง กัปตันจึงต้องรอให้น้ำสงบก่อนในบางครั้ง "
    "ปีหน้าจะมีเรือลำใหม่ที่บรรทุกรถยนต์ได้สิบสองคัน ชาวบ้านทุกคนต่างรอคอยวันนั้น",
    "ko": "배는 새벽에 북쪽 부두를 떠나 약 사십 분 뒤 섬에 닿는다. 승객은 대개 몇 해 동안 이 "
    "길을 오간 교사나 간호사다. 그들은 창 옆에 앉아 차를 마시고, 갈매기는 그 뒤를 따른다."
    " 겨울에는 물결이 거칠어 선장이 한참 기다릴 때도 있다. 내년 봄에는 차 열두 대를 실을 "
    "수 있는 새 배가 온다고 한다.",
    "ru": "Паром, как всегда, уходит на рассвете, а через сорок минут он уже у острова. Пассажиры — учителя, "
    "медсёстры, строители — ездят так годами. Они сидят у окон, пьют кофе, смотрят, как чайки летят за "
    "кормой. Зимой, когда море неспокойно, капитан ждёт, пока стихнет ветер. Весной, говорят, придёт "
    "новое судно, побольше этого. Жители деревни давно о нём мечтают.",
}


@pytest.mark.parametrize("text", OTHER_SCRIPTS.values(), ids=OTHER_SCRIPTS)
def test_other_scripts_are_judged_by_what_they_say(text):
    third = text[: len(text) // 3]
    assert judge("gopher_quality", "", [text, third, text + " 2024" * 40]) == [
        None,
        "min_doc_words",
        "max_non_alpha_words_ratio",
    ]
    answers = judge("gopher_repetition", "", [text, third, text + third, third[:9] * 20])
    assert list(map(bool, answers)) == [False, False, True, True]


def test_stop_words_of_another_script_apply_to_it():
    texts = [OTHER_SCRIPTS["ru"], OTHER_SCRIPTS["zh"], OTHER_SCRIPTS["ko"]]
    assert judge("gopher_quality", "stop_words=на как 的 已经", texts) == [None, None, "min_stop_words"]


@pytest.mark.parametrize(("kind", "argument"), [("gopher_quality", ""), ("gopher_repetition", ""), ("language", "en")])
def test_letter_case_and_line_ends_drop_nothing(kind, argument):
    texts = [PROSE.upper(), PROSE.upper() + " 5 km", PROSE.lower(), PROSE.title(), f"\n{PROSE}\n"]
    texts += [PROSE.replace(". ", f".{gap}") for gap in ("\r\n\r\n", "\r\r", "\n \n", "\r\n\t\r\n \r\n")]
    assert judge(kind, argument, texts) == [None] * len(texts)


def test_repeated_lines_are_found_with_any_line_end():
    texts = [PROSE + f"{end}Menu" * 3 for end in ("\r\n", "\r", "\r\n \r\n")]
    assert judge("gopher_repetition", "", texts) == ["dup_line_frac", "dup_line_frac", "dup_para_frac"]


def test_a_part_may_quote_another_but_not_repeat_itself():
    documents = [["Correct this.", PROSE, PROSE], ["Correct this.", PROSE * 2]]
    answers = judge("gopher_repetition", "", documents)
    assert list(map(bool, answers)) == [False, True]


def test_a_language_includes_its_varieties():
    mandarin = "猫头鹰是一种夜行性鸟类，主要以老鼠和昆虫为食，分布于世界各地。"
    cantonese = "佢哋今日唔得閒，所以我哋聽日先至去睇戲，你嚟唔嚟呀？"
    assert judge("language", "zh", [mandarin, cantonese, OTHER_SCRIPTS["ja"]]) == [None, None, "detected ja"]
    assert judge("language", "ar", ["انا مش عايز اروح الشغل النهارده علشان الجو وحش اوى و مفيش مواصلات"]) == [None]
    nynorsk = "Eg veit ikkje kva tid ferja kjem, men ho plar vere her før klokka sju kvar morgon."
    bokmal = "Jeg vet ikke når fergen kommer, men den pleier å være her før klokken sju hver morgen."
    kept = {code: [not drop for drop in judge("language", code, [nynorsk, bokmal])] for code in ("no", "nb", "nn")}
    assert kept == {"no": [True, True], "nb": [False, True], "nn": [True, False]}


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
        ("not spam", [{"spam": text} for text in ("False", "0", "", "No", "N")], [{"spam": "true"}, {"spam": "yes"}]),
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
    with pytest.raises(DataError, match="may not use __class__"):
        judge("where", "text.__class__", ["a"])
