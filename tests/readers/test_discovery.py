import os

import pytest

from pipeline import Config, DataError, Input, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.config.sources import sources_of
from pipeline.readers.discovery import CorpusFile, PathSet
from pipeline.readers.input_splits import cut_input
from tests.readers.writers import read, save
from tests.support import random_documents, write_jsonl


def named_files(folder, *names):
    for name in names:
        save(folder, name, name)
    return folder


def test_natural_order(tmp_path):
    names = ["Part-3.txt", "a/10.txt", "part-02.txt", "part-2.txt", "part-10.txt", "é [1] x.TXT"]
    assert read(named_files(tmp_path, *reversed(names))) == names


def test_a_name_that_is_not_utf8(make, tmp_path):
    save(tmp_path / "in", os.fsdecode(b"caf\xe9.txt"), "some words " * 20)
    assert make(tmp_path / "in").manifest["documents"]["kept"] == 1


def test_globs_includes_and_excludes(tmp_path):
    named_files(tmp_path, "a.txt", "x[1].txt", "x1.txt", "sub/b.txt", "sub/c.py", "drafts/d.txt")
    assert read(f"{tmp_path}/**/[ab].txt") == ["a.txt", "sub/b.txt"]
    assert read(f"{tmp_path}/x[1].txt") == ["x[1].txt"]
    assert read(tmp_path, include="*.py") == ["sub/c.py"]
    assert read(tmp_path, exclude=["drafts", "x*", "*.py"]) == ["a.txt", "sub/b.txt"]


def test_what_is_passed_over_is_named(make, tmp_path):
    folder = named_files(tmp_path / "in", "README.md", "LICENSE", ".DS_Store", "__MACOSX/._a.txt", "logo.png")
    write_jsonl(folder / "a.jsonl", random_documents(20))
    first = make(folder, output_dir=folder / "out", write_index=True)
    second = make(folder, output_dir=folder, name="again")
    counts = {reason: found["count"] for reason, found in second.manifest["passed_over"].items()}
    assert counts == {"README, licence or metadata": 2, "hidden": 2, "of unknown kind": 1, "our own output": 4}
    assert second.manifest["passed_over"]["of unknown kind"]["examples"] == [f"{folder}/logo.png"]
    assert first.texts() == second.texts()


def test_a_readme_alone_or_named_is_read(tmp_path):
    assert read(named_files(tmp_path, "README.md")) == ["README.md"]
    assert read(named_files(tmp_path, "a.txt"), include=["README.md", "*.txt"]) == ["README.md", "a.txt"]


def test_mostly_unknown_files_stop_the_run(tmp_path):
    with pytest.raises(SettingsError, match=r"(?s)most of input .* --include '\*.css'"):
        read(named_files(tmp_path, "a.txt", "a-long-style.css"))


@pytest.mark.parametrize(("names", "message"), [((), "is empty"), (("a.png", ".hidden"), "no usable file")])
def test_nothing_to_read(tmp_path, names, message):
    with pytest.raises(SettingsError, match=message):
        read(named_files(tmp_path, *names))


def test_links_loop_nowhere_and_double_nothing(tmp_path):
    folder = named_files(tmp_path / "in", "sub/a.txt")
    named_files(tmp_path, "outside.txt", "other/b.txt")
    for name, target in {
        "sub/loop": folder,
        "up": tmp_path,
        "again": "sub",
        "z.txt": "sub/a.txt",
        "y": "../other",
    }.items():
        (folder / name).symlink_to(target)
    assert read(folder) == ["sub/a.txt", "other/b.txt"]
    (folder / "gone.txt").symlink_to("nowhere")
    with pytest.raises(DataError, match=r"gone\.txt cannot be read"):
        read(folder)


def test_a_file_named_twice_is_read_once_and_validation_wins(make, tmp_path):
    train, held = (
        write_jsonl(tmp_path / "in" / name, random_documents(10, seed))
        for seed, name in enumerate(["a.jsonl", "b.jsonl"])
    )
    made = make(input_dir=[train, tmp_path / "in"], validation_input=held)
    assert (made.texts(), made.texts("validation")) == (make(train).texts(), make(held).texts())


@pytest.mark.parametrize(
    "names",
    [
        ("c4-train.00000.json", "c4-validation.00000.json"),
        ("train/00.jsonl", "test.jsonl"),
        ("eval-set/train.jsonl", "eval-set/dev.jsonl"),
    ],
)
def test_train_and_validation_names_together_are_refused(make, tmp_path, names):
    train, held_out = (write_jsonl(tmp_path / "in" / name, random_documents(10, name)) for name in names)
    with pytest.raises(SettingsError, match="mixes train and validation"):
        make(tmp_path / "in")
    assert not make(tmp_path / "in", exclude=held_out.name).warnings
    assert make(tmp_path / "in", validation_input=held_out).manifest["splits"].keys() == {"train", "validation"}
    assert make(tmp_path / "in", include=f"*{train.suffix}").manifest["documents"]["read"] == 20


def test_titles_with_those_words_are_no_splits(make, tmp_path):
    for name in ("the-night-train.jsonl", "a-test-pilot.jsonl"):
        write_jsonl(tmp_path / "in" / name, random_documents(10))
    assert not make(tmp_path / "in").warnings


def test_each_input_can_have_its_own_settings(make, tmp_path):
    documents = random_documents(10)
    lines = save(tmp_path, "lines.data", "\n".join(documents[5:]).encode("utf-16-le"))
    inputs = [
        Input(write_jsonl(tmp_path / "a.jsonl", [{"body": text} for text in documents[:5]]), text_field="body"),
        Input(lines, input_format="text", input_encoding="utf-16-le", document_delimiter="\\n"),
    ]
    assert make(input_dir=inputs).shards() == make(documents).shards()


def test_bundles_hardly_change_when_a_file_does():
    (source,) = sources_of(Config(input_dir="x"))

    def bundles(files):
        return {tuple(split.files) for split in cut_input(files, source.settings, Sizes())}

    files = [CorpusFile(f"/c/{n}.txt", 1000, "1", f"{n}.txt") for n in range(20_000)]
    before = bundles(files)
    files[9000] = CorpusFile("/c/9000.txt", 3_000_000, "2", "9000.txt")
    assert 50 < len(before) < 500
    assert len(before - bundles(files)) == 1


def test_a_recursive_glob_ends_in_spite_of_loops(tmp_path):
    named_files(tmp_path, "a/b.txt", "a/c.md")
    (tmp_path / "self").symlink_to(".")
    (tmp_path / "a/up").symlink_to("..")
    assert read(f"{tmp_path}/**/*.txt") == ["a/b.txt"]


def test_data_is_not_taken_for_a_licence_or_metadata(tmp_path):
    assert len(read(named_files(tmp_path, "license_agreement_1.txt", "a.txt", "LICENSE-MIT", "README.de.md"))) == 2
    save(tmp_path, "tokenizer.json", " " * 200_000)
    assert len(read(tmp_path)) == 2
    save(tmp_path, "metadata.json", " " * 200_000)
    with pytest.raises(SettingsError, match=r"--include 'metadata\.json'"):
        read(tmp_path)


def test_a_named_file_that_a_pattern_drops_gets_a_warning(make, tmp_path):
    inputs = [write_jsonl(tmp_path / name, random_documents(10)) for name in ("a.jsonl", "b.jsonl")]
    assert "a.jsonl is not read" in make(input_dir=inputs, include="b*").warnings


def test_a_path_set_answers_as_a_set_does():
    paths = [f"gs://corpus/\udcff{number}.jsonl" for number in range(200_000)]  # enough to share their first bytes
    claimed = PathSet()
    for path in paths[::2]:
        claimed.add(path)
    assert [path for path in paths if path in claimed] == paths[::2]
