"""Files whose names tell nothing, and formats that are no text corpus."""

import bz2
import gzip

import pytest

from pipeline import Config, DataError, SettingsError
from pipeline.common.errors import Problems
from pipeline.common.sizes import Sizes
from pipeline.planning.inputs import find_corpus
from tests.readers.writers import read, save, tfrecords, zipped
from tests.support import create, jsonl, random_documents, write_jsonl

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
def test_text_by_assumption_warns_with_the_first_line(make, tmp_path, capsys, name, pack, settings):
    path = save(tmp_path, name, pack(b"\n \x1b[2JOwls fly.\r\nElk walk.\n"))
    (warning,) = make(path, packing="none", **settings).manifest["warnings"]
    assert f"The name of {path}" in warning["message"]
    assert "Owls" not in str(warning)
    assert r'its first line is "\u001b[2JOwls fly."' in capsys.readouterr().err
    assert not make(path, packing="none", input_format="text", **settings).warnings


@pytest.mark.parametrize(("name", "content"), [("a.txt", b"Owls fly."), ("RC_2019", jsonl(["Owls fly."]))])
def test_known_text_and_json_do_not(make, tmp_path, name, content):
    assert not make(save(tmp_path, name, content), packing="none").warnings


@pytest.mark.parametrize(
    ("name", "content", "description"),
    [
        ("enwiki-pages-articles.xml.bz2", WIKI, "a MediaWiki dump"),
        ("wiki.txt", WIKI, "a MediaWiki dump"),
        ("Posts.xml", b'<?xml version="1.0"?>\n<posts><row Body="Owls fly."/></posts>', "XML or HTML"),
        ("page", b"<!DOCTYPE html>\n<p>Owls fly.</p>", "XML or HTML"),
        ("a.txt", b'{"body": "Owls fly."}\n{"body": "Elk walk."}\n', "JSON Lines"),
        ("a.txt", b'[\n  {"text": "Owls fly."}\n]\n', "JSON"),
        ("rows.data", b"id,text\n1,Owls fly.\n", "a table"),
        ("eng.train", b"Owls\tO\nfly\tO\n\nElk\tO\n", "a table"),
    ],
)
def test_other_formats_are_read_as_text_only_when_told(tmp_path, name, content, description):
    path = save(tmp_path, name, bz2.compress(content) if name.endswith("bz2") else content)
    with pytest.raises(DataError, match=f"(?s)is {description}, not plain text.*--input_format text"):
        read(path)
    assert read(path, input_format="text") == [content.decode()]


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.md", '{"text": "a"}\nis what a record looks like.', {}),
        ("a.vue", "<html>Owls fly.</html>", {"include": "*.vue"}),
        ("a.html", "<html>Owls fly.</html>", {"input_format": "text"}),
        ("story", "\tOwls fly,\n\telk walk,\n\tand cod swim.\n", {}),
    ],
)
def test_text_that_only_resembles_them_is_read(tmp_path, name, content, settings):
    assert read(save(tmp_path, name, content), **settings) == [content]


def test_json_lines_on_stdin_are_not_cut_as_text(tokenizers, tmp_path):
    flags = ["--input", "-", "--document_delimiter", r"\n", "--encoder_path", tokenizers["bpe"], "--packing", "none"]
    refused = create(*flags, "--output_dir", tmp_path / "a", input=jsonl(["Owls fly.", "Elk walk."]).decode())
    assert "<stdin> is JSON Lines" in refused.stderr
    done = create(*flags, "--output_dir", tmp_path / "b", input="Owls fly.\nElk walk.\n")
    assert done.returncode == 0 and "warning" not in done.stderr


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("CC-MAIN-00000.warc.wat.gz", "a web archive"),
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
    assert list(corpus.unread_files.counts) == ["our own output"]
