import pytest

from pipeline import DataError
from tests.readers.writers import read, save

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
    "wnut.conll": PLAIN.replace("\n\n", "\n\t\n").encode(),
    "wide-blank.conll": PLAIN.replace("\n\n", "\n\u3000\n").encode(),
    "joined.conll": PLAIN.replace("\n\n", "\n\ufeff\n").encode(),
    "unspaced.conll": ("-DOCSTART-\tO\n" + PLAIN.replace("\n\n", "\n-DOCSTART-\tO\n")).encode(),
    "indented.conll": b"  # SYM\n  Owls NOUN\n  fly VERB\n\n  \xc3\xa9 X\n",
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
    with pytest.raises(DataError, match=r'line 2: the line does not start with a word.s number; found "2a"'):
        make(tmp_path / "a.conllu", objective="token_classification")


@pytest.mark.parametrize("blank", ["  O", " O", "\tO", " \tO"])
def test_a_space_as_a_word_keeps_the_other_words_with_their_tags(make, tmp_path, blank):
    path = save(tmp_path, "a.conll", f"# B-X\nOwls I-X\n{blank}\n\n{blank}\nfly B-Y\n\n{blank}\n")
    sentences = [
        {"tokens": ["#", "Owls", ""], "ner_tags": ["B-X", "I-X", "O"]},
        {"tokens": ["", "fly"], "ner_tags": ["O", "B-Y"]},
        {"tokens": [""], "ner_tags": ["O"]},
    ]
    expected = make(sentences, objective="token_classification").shards()
    assert make(path, objective="token_classification").shards() == expected


@pytest.mark.parametrize(
    ("line", "words", "tags"),
    [
        ("{tag}\t{word}", 2, 1),
        ("{zero_based} {word} {tag}", 2, 3),
        ("{number}\t{word}\t{tag}\tO", 2, 3),
        ("news/01 0 {zero_based} {word} {tag} -", 4, 5),
    ],
)
def test_words_in_another_column_are_refused_and_the_advice_works(make, tmp_path, line, words, tags):
    sentence = {"tokens": ["Snowy", "owls", "fly"], "ner_tags": ["B-BIRD", "I-BIRD", "O"]}
    lines = (
        line.format(word=word, tag=tag, zero_based=index, number=index + 1)
        for index, (word, tag) in enumerate(zip(*sentence.values(), strict=True))
    )
    path = save(tmp_path, "a.conll", "\n".join(lines))
    with pytest.raises(DataError, match=f"--words_field column_{words} --tags_field column_{tags}"):
        make(path, objective="token_classification")
    named = make(path, objective="token_classification", words_field=f"column_{words}", tags_field=f"column_{tags}")
    assert named.shards() == make([sentence], objective="token_classification").shards()
    with pytest.raises(DataError, match=f"--text_field column_{words} --join_lists_with ' '"):
        read(path)
    assert read(path, text_field=f"column_{words}", join_lists_with=" ") == ["Snowy owls fly"]


def test_contractions_in_conllu_plus_are_no_words(tmp_path):
    lines = ["# global.columns = ID FORM LEMMA UPOS MWE", "1-2 du _ _ *", "1 de de ADP *", "2 le le DET *"]
    path = save(tmp_path, "a.conll", "\n".join(lines))
    with pytest.raises(DataError, match="counts the words"):
        read(path)
    assert read(path, text_field="column_2", join_lists_with=" ") == ["de le"]


def test_a_damaged_number_after_sentences_of_conllu_is_named(make, tmp_path):
    path = save(tmp_path, "a.conll", universal("1", "Owls", "NOUN") + "\n" + universal("1a", "fly", "VERB"))
    with pytest.raises(DataError, match="line 3: the line does not start with"):
        make(path, objective="token_classification")


def test_a_sentence_of_numbers_is_words(tmp_path):
    assert read(save(tmp_path, "a.conll", "1 O\n2 O\n3 O\n\nOwls O\nfly O\n")) == ["1 2 3", "Owls fly"]
