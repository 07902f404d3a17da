"""C4's and FineWeb's rules, document by document."""

import pytest

from pipeline import SettingsError
from pipeline.steps.language_model import language_model
from pipeline.steps.words import LETTER, SharedWords, Words
from tests.steps.support import batch_of, details, load_step

LINES = [
    "The ferry leaves the northern pier at dawn, and crosses to the island in about forty minutes.",
    "Most passengers are teachers or nurses who have made that trip for years.",
    "They sit with their coffee beside the windows, while gulls follow the wake.",
    "In winter the crossing can be rough, so the captain sometimes waits for calmer water.",
    "Nobody seems to mind the delay, because the canteen stays open.",
]
PAGE = "\n".join(LINES)
OTHER_SCRIPTS = [
    "渡轮在黎明时分离开北码头。\n大多数乘客是老师或护士。\n他们坐在窗边喝着咖啡。\n冬天的海面有时风浪很大。\n船长会等到海面平静下来。",
    "「船は夜明けに北の桟橋を出ます。乗客の多くは先生です。窓の近くに座ります。冬は海が荒れます。船長は静かになるまで待ちます。」",
    "เรือออกจากท่าตอนเช้ามืด ผู้โดยสารส่วนใหญ่เป็นครู พวกเขานั่งดื่มกาแฟริมหน้าต่าง\nฤดูหนาวทะเลมีคลื่นแรง กัปตันจึงรอให้ทะเลสงบก่อน",
    "नाव सुबह घाट से निकलती है। अधिकतर यात्री शिक्षक हैं। वे खिड़की के पास बैठते हैं। सर्दियों में लहरें ऊँची होती हैं। कप्तान इंतज़ार करता है।",
    "渡轮在黎明时分离开北码头。" * 100,
]


def after_c4(document, argument=""):
    batch = batch_of([document])
    load_step("c4", argument)(batch)
    return batch.parts[0]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("Read more", "min_words_per_line"),
        ("", "min_words_per_line"),
        ("Its key is " + "x" * 1001, "max_word_length"),
        ("Please enable JavaScript first.", "filter_javascript"),
        ("Read our Privacy Policy here.", "filter_policy"),
        ("This site uses cookies.", "filter_policy"),
    ],
)
def test_c4_removes_a_line_unless_its_rule_is_off(line, rule):
    text = "\n".join([LINES[0], line, *LINES[1:]])
    assert after_c4(text) == [PAGE]
    assert after_c4(text, f"{rule}=0") == [text]


def test_c4_edits_lines():
    assert after_c4(f"  It sank[12] in[] May[edit][citation needed] [a] \n{PAGE}") == [f"It sank in May [a]\n{PAGE}"]
    for line in ("Three words stay", "Its key is " + "x" * 1000):
        assert after_c4(f"{line}\n{PAGE}") == [f"{line}\n{PAGE}"]
        assert after_c4(f"{line}\nAnd so on...\n{PAGE}", "filter_no_terminal_punct=True") == [PAGE]
    assert after_c4([f"Menu\n{LINES[0]}", f"{PAGE}\nShare"]) == [LINES[0], PAGE]


def test_c4_drops_documents():
    broken = {
        "filter_lorem_ipsum": f"{PAGE}\nLorem Ipsum needs javascript",
        "filter_curly_bracket": f"{PAGE}\nthe privacy policy {{",
        "min_num_sentences": " ".join(LINES[:3]) + " Ask Dr. No of the U.S. Navy... or pay 2.50 now.\nThe end.",
    }
    assert details(load_step("c4"), list(broken.values())) == list(broken)
    for rule, text in broken.items():
        assert details(load_step("c4", f"{rule}=0"), [text]) == [None]
    # A line that an earlier rule removes does no harm.
    kept = [f"{PAGE}\nlorem ipsum", f"{PAGE}\nsome javascript code {{", " ".join(LINES)]
    assert details(load_step("c4"), kept) == [None] * 3


def test_each_fineweb_rule_and_its_switch():
    broken = {
        "line_punct_thr": PAGE.replace(".", ""),
        "short_line_thr": PAGE + "".join(f"\nThe boat number {number} is late now" for number in range(10, 21)),
        "char_duplicates_ratio": f"Share\n{PAGE}\nShare",
        "new_line_ratio": PAGE.replace("\n", "\n" * 7),
    }
    assert details(load_step("fineweb_quality"), list(broken.values())) == list(broken)
    for rule, text in broken.items():
        assert details(load_step("fineweb_quality", f"{rule}=0"), [text]) == [None]
    nearly = [broken["short_line_thr"].rpartition("\n")[0], f"Up\n{PAGE}\nUp", PAGE.replace("\n", "\n" * 5) + "\n" * 2]
    assert details(load_step("fineweb_quality"), nearly) == [None] * 3


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n", "\r\n \r\n"])
def test_prose_stays_whatever_its_script_and_line_ends(line_end):
    for text in [PAGE, *OTHER_SCRIPTS]:
        assert after_c4(text.replace("\n", line_end)) == [text]
    texts = [text.replace("\n", line_end) for text in [PAGE, *OTHER_SCRIPTS]]
    assert details(load_step("fineweb_quality"), texts) == [None] * len(texts)


def test_a_menu_in_another_script_still_goes():
    menu = "首页\n新闻\n体育\n天气\n登录\n注册"
    assert details(load_step("c4"), [menu]) == ["min_num_sentences"]
    assert details(load_step("fineweb_quality"), [menu, menu + "。"]) == ["line_punct_thr", "short_line_thr"]


def test_a_switch_is_true_or_false():
    with pytest.raises(SettingsError, match=r"filter_policy is .*, but must be true or false"):
        load_step("c4", "filter_policy=2")


def test_the_recipe_is_its_steps(make):
    pytest.importorskip("py3langid")
    german = "Die Fähre verlässt den Hafen im Morgengrauen und erreicht die Insel nach vierzig Minuten."
    raw = f"Menu\n{PAGE}\nWrite to ferry@harbour.test for the timetable."
    dropped = [
        german,
        f"{PAGE}\n{PAGE}",
        LINES[0] + " " + LINES[1],
        f"{PAGE}\nThen type {{ here.",
        PAGE.replace(".", ""),
    ]
    made = make([raw, *dropped], filter=["fineweb"], chunk_size=8)
    skipped = {reason: count for reason, count in made.manifest["documents"]["skipped"].items() if count}
    assert skipped == dict.fromkeys(["language", "gopher_repetition", "gopher_quality", "c4", "fineweb_quality"], 1)
    assert made.shards() == make([f"{PAGE}\nWrite to email@example.com for the timetable."], chunk_size=8).shards()
    with pytest.raises(SettingsError, match="takes no thresholds"):
        make([raw], filter=["fineweb:min_score=0.5"])


def test_the_language_model_gives_the_librarys_scores():
    langid = pytest.importorskip("py3langid.langid")
    library = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
    for text in [PAGE, PAGE.upper(), *OTHER_SCRIPTS, "Brod polazi u zoru, cafe\u0301 \ud800", "Брод полази у зору"]:
        assert dict(language_model().rank(text)) == pytest.approx(dict(library.rank(text)), rel=1e-5)
    assert len({score for _, score in language_model().rank("")}) == 1


@pytest.mark.parametrize("by_letter", [False, True])
def test_shared_words_are_those_of_the_texts_alone(by_letter):
    texts = [LINES[0], "", OTHER_SCRIPTS[0], LINES[0], "J. said: it's 1-2...", LINES[1]]
    for numbers in ([0, 1, 2, 3, 4, 5], [1, 2, 5], [0, 3, 4], [4], [5, 0], [2, 2]):
        shared = SharedWords()
        shared.words(texts, by_letter)
        chosen = [texts[number] for number in numbers]
        assert described(shared.words(chosen, by_letter)) == described(Words(chosen, by_letter))


def described(words):
    hashes = words.hashes()(words.offsets[:-1], words.offsets[1:])
    return [array.tolist() for array in (hashes, words.firsts, words.owners, words.weights(), words.have(LETTER))]
