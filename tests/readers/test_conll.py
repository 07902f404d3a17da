import pytest

from pipeline import DataError
from tests.support import ROOT

SENTENCES = [
    {"tokens": ["#", "Owls", "fly"], "ner_tags": ["SYM", "NOUN", "VERB"]},
    {"tokens": ["é"], "ner_tags": ["X"]},
]
PLAIN = "#\tSYM\nOwls\tNOUN\nfly\tVERB\n\né\tX\n"


def universal(number, word, tag):
    return "\t".join([number, word, "_", tag, *"______"]) + "\n"


FILES = {
    "tabs.conll": PLAIN.encode(),
    "windows.conll": b"\xef\xbb\xbf" + PLAIN.replace("\n\n", "\n \t\n\n").replace("\n", "\r\n").encode(),
    "utf16.conll": PLAIN.rstrip().encode("utf-16"),
    "2003.conll": "-DOCSTART- -X- -X- O\n\n# a b SYM\nOwls a b NOUN\nfly  a b VERB\n\n# id 7 x=en\né a b X".encode(),
    "headed.conll": f"# Made by a tool\n# version two\n\n{PLAIN}\n# The end\n".encode(),
    "marked.conll": ("# newdoc\n" + PLAIN.replace("\t", " ")).encode(),
    "a.conllu": "".join(
        [
            "# sent_id = 1\n# text = # Owls fly\n",
            *(universal(*row) for row in [("1", "#", "SYM"), ("2-3", "Owlsfly", "_"), ("2", "Owls", "NOUN")]),
            *(universal(*row) for row in [("3", "fly", "VERB"), ("3.1", "there", "ADV")]),
            "\n# newdoc\n" + universal("1", "é", "X"),
        ]
    ).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_what_json_gives(make, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    dataset = make(tmp_path / name, objective="token_classification")
    assert dataset.shards() == make(SENTENCES, objective="token_classification").shards()
    assert dataset.manifest["documents"]["read"] == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a O\n\nb O\nc\n", "line 4: the line has 1 column"),
        (b"a O\n\xe9 O\n", "line 2: byte 0xE9"),
        (b"a\nb\n", "ner_tags"),
    ],
)
def test_a_bad_line_is_named(make, tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(DataError, match=message):
        make(tmp_path / "a.txt", objective="token_classification", input_format="conll")


def test_a_sentence_of_hashtags_is_no_comment(make, tmp_path):
    (tmp_path / "a.conll").write_text("#owls X\n#night X\n\n# SYM\n")
    assert make(tmp_path / "a.conll", objective="token_classification").manifest["label_counts"] == {
        "train": {"SYM": 1, "X": 2}
    }


def test_a_damaged_number_in_conllu_is_named(make, tmp_path):
    (tmp_path / "a.conllu").write_text(universal("1", "Owls", "NOUN") + universal("2a", "fly", "VERB"))
    with pytest.raises(DataError, match='line 2: the line starts with "2a"'):
        make(tmp_path / "a.conllu", objective="token_classification")


def test_tags_before_words_warn_and_the_advice_works(make, tmp_path):
    (tmp_path / "a.conll").write_text("B-BIRD\tOwls\nO\tfly\n")
    warnings = make(tmp_path / "a.conll", objective="token_classification").warnings
    assert "--words_field column_2 --tags_field column_1" in warnings
    named = make(tmp_path / "a.conll", objective="token_classification", words_field="column_2", tags_field="column_1")
    assert named.manifest["labels"] == ["B-BIRD", "O"] and "column_2" not in named.warnings


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_words_warn_and_the_advice_works(make, tmp_path, first):
    lines = "{0}\t#\tSYM\t-\n{1}\tOwls\tNOUN\t-\n{2}\tfly\tVERB\t-\n\n{0}\té\tX\t-\n"
    (tmp_path / "a.conll").write_text(lines.format(first, first + 1, first + 2))
    assert "--words_field column_2" in make(tmp_path / "a.conll", objective="token_classification").warnings
    named = make(tmp_path / "a.conll", objective="token_classification", words_field="column_2", tags_field="column_3")
    assert named.shards() == make(SENTENCES, objective="token_classification").shards()
    assert "column_2" not in named.warnings


def test_a_list_of_words_read_as_text_warns(make):
    assert "single words" in make([{"text": ["Owls", "fly", "at", "night", "."]}], packing="none").warnings
    assert "single words" not in make([{"text": ["Owls fly.", "At night.", "Always."]}], packing="none").warnings
    assert not make(ROOT / "examples/labelled/birds.conll", packing="none").warnings
