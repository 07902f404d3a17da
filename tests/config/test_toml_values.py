"""Whatever a --config file holds, it is read or gets a message."""

from contextlib import suppress

import pytest

from pipeline import SettingsError
from pipeline.cli import train_tokenizer
from pipeline.cli.create import parse_config
from pipeline.config import DECLARATIONS, Input
from pipeline.config.declaration import defaults

VALUES = ["5", "-1", "1.5", "nan", "true", '""', '"x"', "2020-01-01", "[]", "[5]", "[[5]]", '["x", {}]', "{a = 1}"]


@pytest.fixture
def parse(tmp_path):
    def parse(content, *flags):
        (tmp_path / "job.toml").write_text(content)
        return parse_config("create", ["--config", str(tmp_path / "job.toml"), *flags])

    return parse


@pytest.mark.parametrize("value", VALUES)
def test_a_value_of_any_type_for_any_key_gives_no_traceback(parse, tmp_path, value):
    lines = [f"{key} = {value}" for key in (*DECLARATIONS, "beam_options", "input")]
    tables = [f'[[input]]\npath = "."\n{key} = {value}' for key in defaults(Input)]
    for content in [*lines, *tables, f"[[input]]\npath = {value}"]:
        with suppress(SettingsError):
            parse(content)
    for key in ("objective", "runner", "beam_options", "validation_fraction", "input_dir", "encoder_path"):
        with pytest.raises(SettingsError):  # these are looked at before they are parsed
            parse(f"{key} = {value}", "--project=p", "--labels", "a=b", "--chunk_size=0", "--worker")
    for key in ("vocab_size", "model_type", "output_dir", "input_dir", "overwrite"):
        (tmp_path / "job.toml").write_text(f"{key} = {value}")
        with suppress(SettingsError):
            train_tokenizer._parse("train-tokenizer", ["--config", str(tmp_path / "job.toml")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("beam_options = 5", "must be a list of flags"),
        ('beam_options = "--region=r"', "must be a list of flags"),
        ('beam_options = {region = "r"}', "must be a list of flags"),
        ('name = "a\0"', "not valid TOML"),
        ('output_dir = "a\\u0000"', '"output_dir" holds a NUL'),
        ('[[input]]\npath = "a\\u0000"', '"path" holds a NUL'),
        ("seed = 0x" + "f" * 5000, "more than 64 bits"),
        ("seed = " + "[" * 5000 + "]" * 5000, "too deeply"),
        ("seed" + ".a" * 1500 + " = 1", "too deeply"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_what_no_setting_takes_is_named(parse, content, message):
    with pytest.raises(SettingsError, match=message):
        parse(content, "--project=p")


def test_documents_may_be_cut_at_a_nul(parse):
    assert parse('document_delimiter = "\\u0000"').document_delimiter == "\0"
