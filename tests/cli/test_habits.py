"""What people type from habit: other tools' flags, --version and --help."""

import re
import shlex
import sys

import pytest

import pipeline
from pipeline import Config, SettingsError
from pipeline.cli.create import parse_config
from pipeline.cli.create_help import TOPICS
from pipeline.cli.main import COMMANDS, main, run_command
from pipeline.config import DECLARATIONS
from pipeline.runtime.beam.options import usual_beam_flags
from tests.support import command, write_jsonl

PROG = "python -m pipeline.create_tfrecords"


def parsed(line):
    return parse_config("create", line.split())


def answer(capsys, name, *arguments):
    with pytest.raises(SystemExit) as ending:
        run_command(name, PROG, arguments)
    assert ending.value.code == 0
    return capsys.readouterr().out


def test_other_tools_spellings(tmp_path):
    expected = Config(encoder_path="t5", chunk_size=64, processes=3)
    assert parsed("--tokenizer t5 --seq-len=64 --workers 3") == expected
    (tmp_path / "run.toml").write_text('tokenizer = "t5"\nseq-len = 64\nworkers = 9')
    assert parsed(f"--config {tmp_path}/run.toml --processes 3") == expected
    (tmp_path / "run.toml").write_text("seq_len = 64\nchunk_size = 32")
    with pytest.raises(SettingsError, match="both seq_len and chunk_size"):
        parsed(f"--config {tmp_path}/run.toml")


def test_a_validation_fraction_of_0_is_none(tmp_path):
    assert Config(validation_fraction=0) == parsed("--validation_fraction 0.0") == Config()
    assert parsed("--validation_fraction 0 --validation_input v") == Config(validation_input=["v"])
    (tmp_path / "run.toml").write_text('validation_fraction = 0.1\nsplit_key = "site"')
    assert parsed(f"--config {tmp_path}/run.toml --validation_fraction 0") == Config()
    for line in ("--validation_fraction 1", "--validation_fraction -0.1", "--validation_fraction 0 --split_key site"):
        with pytest.raises(SettingsError, match="validation_fraction"):
            parsed(line)


@pytest.mark.parametrize("name", COMMANDS)
def test_version(capsys, name):
    assert answer(capsys, name, "--version") == f"{pipeline.__version__}\n"


def test_help_is_one_screen_with_examples_that_parse(capsys):
    text = answer(capsys, "create", "--help")
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) < 80
    examples = re.findall(f"(?m)^  {PROG} (.*)", text.replace("\\\n", ""))
    assert len(examples) == 3
    for example in examples:
        assert parse_config(PROG, shlex.split(example)).input_dir


def test_the_rest_of_the_help_is_under_all_and_the_topics(capsys):
    def flags(topic):
        return re.findall(r"(?m)^  --(\w+)", answer(capsys, "create", "--help", topic))

    assert flags("all") == [flag for topic in TOPICS for flag in flags(topic)] == [*DECLARATIONS, "config"]
    assert flags("seq-len") == ["chunk_size"]
    with pytest.raises(SettingsError, match=r"Did you mean tokenizer\?"):
        parsed("--help tokenizr")


def complaint(line):
    try:
        parsed(line)
    except SettingsError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("job", ["", "--runner DataflowRunner --objective sft"])
def test_no_flag_is_suggested_that_would_be_refused(job):
    ours = [f"--{name}" for name in (*DECLARATIONS, "workers", "seq_length", "tokenizer_path")]
    beams = [flag for flag in usual_beam_flags() if re.search("worker|direct|^--[e-f]", flag)]
    typos = [*(flag[:-1] for flag in (*ours, *beams)), "--direct_num_workers", "--n_workers"]
    suggested = {flag for typo in typos for flag in re.findall(r"(?:mean|Type) (--\w+)", complaint(f"{job} {typo}"))}
    assert len(suggested) > 60
    for flag in suggested - {"--runner", "--objective"}:
        refusal = re.search(
            "unknown flag|not a flag|does not apply to --(obj|run)|is for a", complaint(f"{job} {flag} 1")
        )
        assert not refusal, flag


def test_only_a_switch_is_said_to_take_false():
    assert "=false" not in complaint("--no_compression")


def test_train_tokenizer_advises_only_its_own_flags(tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", [{"messages": []}])
    advice = command("train-tokenizer", "--input", corpus, "--output_dir", tmp_path / "out").stderr
    assert "--text_field" in advice
    assert "--objective" not in advice
    for name in ("train", "validation"):
        write_jsonl(tmp_path / f"splits/{name}.jsonl", ["Some text."])
    advice = command("train-tokenizer", "--input", tmp_path / "splits", "--output_dir", tmp_path / "out").stderr
    assert "--exclude" in advice
    assert "--validation_input" not in advice


@pytest.mark.parametrize(("topic", "flag"), [("all", "--chunk_size"), ("show", "--record")])
def test_help_before_a_command(capsys, monkeypatch, topic, flag):
    monkeypatch.setattr(sys, "argv", ["tfrecord-pipeline", "--help", topic])
    with pytest.raises(SystemExit):
        main()
    assert flag in capsys.readouterr().out
