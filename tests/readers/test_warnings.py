"""What a reader assumes or leaves out reaches the manifest and the terminal, once."""

from tests.readers.writers import save
from tests.support import Made, create


def test_the_first_warning_of_a_kind_is_kept_and_shown_once(tokenizers, tmp_path):
    inputs = [save(tmp_path, name, "café " * 20) for name in ("a.txt", "b.txt")]
    flags = ["--encoder_path", tokenizers["bpe"], "--input_encoding", "cp1252", "--shuffle", "--packing", "none"]
    done = create("--input_dir", *inputs, "--output_dir", tmp_path / "out", *flags)
    for shown in (Made(tmp_path / "out").warnings, done.stderr + done.stdout):
        assert shown.count("looks like UTF-8") == 1
        assert "a.txt looks like UTF-8" in shown


def test_a_dry_run_shows_it_once_too(make, tmp_path, capsys):
    inputs = [save(tmp_path, name, "café " * 20) for name in ("a.txt", "b.txt")]
    make(input_dir=inputs, input_encoding="cp1252", dry_run=True)
    shown = capsys.readouterr().err
    assert shown.count("looks like UTF-8") == 1
    assert "a.txt looks like UTF-8" in shown


def test_a_repeated_header_is_counted(make, tmp_path):
    made = make(save(tmp_path, "a.csv", "id,text\n1,Owls fly.\nid,text\n2,Elk walk.\n"), packing="none")
    assert made.manifest["documents"]["read"] == 3
    assert made.manifest["documents"]["skipped"] == {"empty": 0, "repeated_header": 1}
    assert made.shards() == make(["Owls fly.", "Elk walk."], packing="none").shards()
