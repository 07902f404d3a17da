"""Files whose names tell nothing, and formats that are no text corpus."""

import bz2
import gzip

import pytest

from pipeline import Config, SettingsError
from pipeline.errors import Problems
from pipeline.planning.inputs import find_corpus
from pipeline.sizes import Sizes
from tests.readers.writers import save, tfrecords, zipped
from tests.support import jsonl, random_documents, write_jsonl

WIKI = b'<mediawiki xml:lang="en">\n<page><text>Owls fly.</text></page>\n</mediawiki>\n'


@pytest.mark.parametrize(
    ("name", "pack", "settings"),
    [
        ("wiki.train.raw", bytes, {}),
        ("dump.gz", gzip.compress, {}),
        ("a.py", bytes, {"include": "*.py"}),
        ("lines", bytes, {"document_delimiter": r"\n"}),
        ("a.zip", lambda content: zipped({"member": content}), {}),
    ],
)
def test_text_by_assumption_warns_with_the_first_line(make, tmp_path, name, pack, settings):
    path = save(tmp_path, name, pack(b"\n \x1b[2JOwls fly.\r\nElk walk.\n"))
    (warning,) = make(path, packing="none", **settings).manifest["warnings"]
    assert f"The name of {path}" in warning["message"]
    assert "Owls" not in warning["message"]
    assert warning["example"] == r'its first line is "\u001b[2JOwls fly."'
    assert not make(path, packing="none", input_format="text", **settings).warnings


@pytest.mark.parametrize(("name", "content"), [("a.txt", b"Owls fly."), ("RC_2019", jsonl(["Owls fly."]))])
def test_known_text_and_json_do_not(make, tmp_path, name, content):
    assert not make(save(tmp_path, name, content), packing="none").warnings


def test_a_wiki_dump_warns(make, tmp_path):
    made = make(save(tmp_path, "enwiki-pages-articles.xml.bz2", bz2.compress(WIKI)), packing="none")
    assert "is a MediaWiki dump" in made.warnings
    assert "<mediawiki xml:lang" in made.warnings


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("CC-MAIN-00000.warc.gz", "a web archive"),
        ("enwiki-20240101-pages-articles-multistream.xml.bz2", "a MediaWiki dump"),
    ],
)
def test_a_folder_of_them_is_named_for_what_it_is(make, tmp_path, name, description):
    with pytest.raises(SettingsError, match=f"is {description}") as raised:
        make(save(tmp_path / "in", name, b"content").parent)
    assert "--include" not in str(raised.value)
    assert "our own output" not in str(raised.value)


@pytest.mark.parametrize("settings", [{"compression": "gzip"}, {"trainer": "tfds"}, {"write_index": True}])
def test_only_our_own_shards_are_our_own_output(make, tmp_path, settings):
    folder = write_jsonl(tmp_path / "in" / "a.jsonl", random_documents(50)).parent
    make(folder, output_dir=folder / "out", validation_fraction=0.3, **settings)
    save(folder / "out", "other_00000_1.tfrecords", tfrecords([{"text": "Another tool wrote this."}]))
    manifest = make(folder).manifest
    assert manifest["documents"]["read"] == 51
    assert manifest["passed_over"].keys() - {"README, licence or metadata"} == {"our own output"}


def test_the_shards_of_an_interrupted_commit_are_our_own_too(make, tmp_path):
    folder = write_jsonl(tmp_path / "in" / "a.jsonl", random_documents(50)).parent
    make(folder, output_dir=folder)
    (folder / "dataset.manifest.json").unlink()
    problems = Problems()
    corpus = find_corpus(Config(input_dir=folder, output_dir=folder), Sizes(), problems)
    assert not problems
    assert list(corpus.passed_over.counts) == ["our own output"]
