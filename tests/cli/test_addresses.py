"""A flag that wants a file refuses an address that it cannot read, and shows none of its secrets."""

import pytest

from pipeline import storage
from pipeline.common.errors import SettingsError
from pipeline.config.paths import listed
from tests.support import create, write_jsonl

FLAGS = [
    ["--add_tokens"],
    ["--add_tokens", "<a>"],
    ["--objective", "classification", "--labels"],
    ["--objective", "sft", "--chat_template"],
    ["--decontaminate"],
    ["--config"],
    ["--log_file"],
]


@pytest.mark.parametrize("flags", FLAGS, ids=" ".join)
def test_an_address_is_refused_without_its_secrets(tmp_path, flags):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "Some words.", "label": "a"}])
    address = "https://me:hush@127.0.0.1:9/a.txt?sig=hush"
    done = create("--input", "a.jsonl", "--encoder_path", "sample", *flags, address, cwd=tmp_path)
    assert done.returncode == 2
    assert '"https://127.0.0.1:9/a.txt"' in done.stderr
    assert "hush" not in done.stdout + done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("HTTPS://host/a?hush", "HTTPS://host/a"),
        ("ftp://me:hush@host/a", "ftp://host/a"),
        ("s3://bucket/a?X-Amz-Signature=hush", "s3://bucket/a"),
        ("s3://bucket/part-?.txt", "s3://bucket/part-?.txt"),
        ("hf://datasets/org/name@main/a", "hf://datasets/org/name@main/a"),
        ("what?.txt", "what?.txt"),
    ],
)
def test_what_is_shown_of_an_address(address, shown):
    assert storage.without_secrets(address) == shown


def test_names_may_look_like_addresses():
    names = ["http://example.org/Person", "http://example.org/owl#Thing"]
    assert listed("labels", "labels", names) == names
    assert listed("add_tokens", "tokens", ["https://"]) == ["https://"]
    with pytest.raises(SettingsError, match="Download it first"):
        listed("add_tokens", "tokens", ["http://example.org/tokens"])
