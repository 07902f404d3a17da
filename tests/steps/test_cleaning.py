"""The fast cleaners against the slow originals."""

import random
import re

import ftfy
import pytest

from pipeline.steps import repair
from pipeline.steps.cleaning import detokenize
from tests.support import random_documents

PIECES = [
    *[
        "plain ",
        "word",
        " ",
        "\n",
        "\r\n",
        "\r",
        "\t",
        "&",
        "&amp;",
        "&amp;lt;",
        "&#10;",
        "&eacute;",
        "<",
        "<b>",
        "?",
        ";",
    ],
    *[
        "é",
        "e\u0301",
        "ﬁ",
        "Ａ",
        "＆",
        "“",
        "’",
        "…",
        "\u00a0",
        "\u2028",
        "\u0085",
        "\x1b[31m",
        "\x00",
        "\x1a",
        "\ufeff",
        "\ufffd",
    ],
    *["東京", "Привет ", "Ελλάς ", "ŉ", "¨", "Ã", "Â", "à", "â€", "™", "©", "Ð", "×", "\u0093", "ｶﾞ", "😀", "√", "├"],
]
ENCODINGS = ["latin-1", "sloppy-windows-1252", "sloppy-windows-1251", "sloppy-windows-1250", "macroman", "cp437"]


def damaged_text(rng):
    pieces = rng.choices(PIECES, k=rng.randint(1, 14))
    return "".join(one.encode().decode(rng.choice(ENCODINGS)) if rng.random() < 0.15 else one for one in pieces)


@pytest.mark.parametrize("seed", range(4))
def test_repair_equals_ftfy(seed):
    rng = random.Random(seed)
    for _ in range(1500):
        text = damaged_text(rng)
        expected = ftfy.fix_text(text, normalization="NFKC")
        cut = rng.randint(0, len(text))
        assert repair.repair(text) == expected, ascii(text)
        assert "".join(repair.repair_pieces(iter([text[:cut], text[cut:]]))) == expected, ascii(text)


@pytest.mark.parametrize("seed", range(4))
def test_repair_cuts_long_lines_where_ftfy_does(seed):
    """The damaged text lies across the cut."""
    rng = random.Random(seed)
    segment = ftfy.TextFixerConfig().max_decode_length
    text = "a" * (segment - 1 - seed) + "Ã©&amp;Ã©" + damaged_text(rng)
    expected = ftfy.fix_text(text, normalization="NFKC")
    assert repair.repair(text) == expected
    assert "".join(repair.repair_pieces(iter([text[:999], text[999:segment], text[segment:]]))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a @-@ b 1 @,@ 000 @.@ 5 , c . d", "a-b 1,000.5, c. d"),
        ('( a ) [ b ] { c } " d " ( e', '(a) [b] {c} "d" ( e'),
        (" = = Title = = \n it 's 5 ° C N times", " == Title ==\nit's 5°C 1 times"),
    ],
)
def test_wikitext_examples(text, expected):
    assert detokenize(text) == expected


@pytest.mark.parametrize("pair", ["()", "[]", "{}", '""'])
def test_wikitext_pairs_equal_the_backtracking_expression(pair):
    rng, (opening, closing) = random.Random(0), map(re.escape, pair)
    for _ in range(1000):
        text = "".join(rng.choices([*pair, " ", "\t", "a"], k=12))
        expected = re.sub(rf"({opening})\s*([^{closing}]*?)\s*({closing})", r"\1\2\3", text)
        assert detokenize(text) == expected, text


def test_cleaning_is_off_unless_asked_for(make):
    rest = random_documents(5)
    dirty = ["cafÃ© , ( ﬁne )", *rest]
    assert make(dirty, ftfy=True, wikitext_detokenize=True).shards() == make(["café, (fine)", *rest]).shards()
    assert make(dirty).shards() != make(dirty, ftfy=True).shards()
