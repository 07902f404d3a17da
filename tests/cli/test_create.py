import json
import os
import re
import socket
import subprocess
import sys

import pytest

from pipeline import Input, SettingsError
from pipeline.cli.create import make_parser, parse_config
from tests.support import ROOT, create, write_jsonl


def parsed(line):
    return parse_config("create", line.split())


def test_gpt_neos_command_line():
    config = parsed(
        "--input_dir in --files_per 10 --name n --output_dir o --encoder_path gpt2 --minimum_size 100 --ftfy "
        "--wikitext-detokenize --separator 50256 --chunk-size=1024 --write_dataset_config --processes 4"
    )
    assert (config.ftfy, config.wikitext_detokenize, config.separator, config.chunk_size) == (
        True,
        True,
        (50256,),
        1024,
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--mode documents", "type --packing none"),
        ("--use_gpt2_tokenizer", "Type --encoder_path gpt2"),
        ("--separator [0]", "Type --separator 0 instead"),
        ("--chunk_sise 5", r"unknown flag --chunk_sise\n  Did you mean --chunk_size\?"),
        ("--chunk 5", r"Did you mean --chunk_size\?"),
        ("--regoin x", r"Did you mean --region\?"),
        ("--no-shuffle", "--shuffle=false"),
        ("--chunk_size", "expected one argument"),
        ("--chunk_size -4", "whole number from 1"),
        ("--chunk_size 1.5", "whole number from 1"),
        ("--validation_fraction nan", "between 0 and 1"),
        ("--max_tokens lots", "such as 500000"),
        ("--input_encoding klingon", "a text encoding"),
        ("--name ../up", "a file name"),
        ("--shuffle corpus", "true or false"),
        ("corpus", "belongs to no flag"),
        ("--noise_density 0.15", "does not apply to --objective lm"),
        ("--objective sft --text_field a", "does not apply to --objective sft"),
        ("--objective sft --packing concat", "has no --packing concat"),
        ("--packing best_fit --remainder drop", "does not apply to --packing best_fit"),
        ("--files_per 100000 --num_shards 2", "cannot both be set"),
        ("--split_key site", "without --validation_fraction"),
        ("--input a b c --repeat 1 2", "2 factors for 3 inputs"),
        ("--config nowhere.toml", "cannot be read"),
    ],
)
def test_a_bad_flag_is_answered_with_what_to_type(line, message):
    with pytest.raises(SettingsError, match=message):
        parsed(line)


def test_beams_options_are_passed_on():
    config = parsed("--project p --num-workers=3 --dry_run --experiments a --no_auth --runner DataflowRunner")
    assert config.beam_options == ("--project", "p", "--num_workers=3", "--experiments", "a", "--no_auth")


def test_every_flag_of_beams_is_passed_on():
    from apache_beam.options.pipeline_options import PipelineOptions

    parsers = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    flags = set(re.findall(r"\[(--\w+)", parsers[0].format_usage())) - set(make_parser("create").flags)
    flags -= {"--direct_num_workers", "--direct_running_mode"}  # these are answered with --processes
    assert len(flags) > 100
    for flag in flags:
        assert parsed(f"--runner DataflowRunner {flag}=1").beam_options == (f"{flag}=1",)


def test_labels_are_the_jobs_unless_the_objective_has_classes():
    for runner in ("DataflowRunner", "DirectRunner"):
        assert parsed(f"--runner {runner} --labels a=1 --labels b=2").beam_options == ("--labels=a=1", "--labels=b=2")
    config = parsed("--runner DataflowRunner --objective classification --labels no yes --label a=1")
    assert (config.labels, config.beam_options) == (("no", "yes"), ("--label", "a=1"))
    config = parsed('--runner DataflowRunner --objective classification --labels={"a":"1"} --labels=no')
    assert (config.labels, config.beam_options) == (("no",), ('--labels={"a":"1"}',))
    for line, message in (("--labels no yes", "does not apply"), ("--objective classification --label y", "unknown")):
        with pytest.raises(SettingsError, match=message):
            parsed(line)


def test_flags_win_over_a_config_file(tmp_path):
    (tmp_path / "run.toml").write_text(
        'chunk_size = 8\nshuffle = true\nnum_shards = 4\nmax_tokens = "2B"\n'
        '[[input]]\npath = "a"\ntext_field = ["title", "body"]\nrepeat = 2\n[[input]]\npath = "b"\nformat = "csv"\n'
    )
    config = parsed(f"--config {tmp_path}/run.toml --chunk_size 16 --shuffle false --files_per 5")
    assert (config.chunk_size, config.shuffle, config.num_shards, config.max_tokens) == (16, False, None, 2 * 10**9)
    assert config.input_dir == (Input("a", text_field=["title", "body"], repeat=2), Input("b", input_format="csv"))
    (tmp_path / "run.toml").write_text('chunksize = 8\nseed = "x"\n[[input]]\nrepeat = 2\n')
    with pytest.raises(SettingsError, match=r"(?s)Did you mean chunk_size.*without a path.*--seed"):
        parsed(f"--config {tmp_path}/run.toml")


@pytest.mark.parametrize("more", [["--output_dir", "file/out"], ["--chunk_size", "0"]])
def test_mistakes_come_all_at_once(tmp_path, more):
    (tmp_path / "file").touch()
    done = create("--input_dir", "nowhere", "--encoder_path", "missing.json", *more, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("error: ")) == (2, "", 3)
    for part in ("input nowhere does not exist", "tokenizer missing.json does not exist", more[0]):
        assert part in done.stderr
    assert os.listdir(tmp_path) == ["file"]


def test_bad_data_exits_1_with_a_traceback_only_for_debugging(tmp_path):
    flags = ["--input", write_jsonl(tmp_path / "\x1b[2J.jsonl", [{"\x1b[31m": 1}]), "--encoder_path", "sample"]
    done = create(*flags, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines()), "\x1b" in done.stderr) == (1, 2, False)
    assert "Traceback" in create(*flags, "--log_level", "debug", cwd=tmp_path).stderr
    assert json.loads(create(*flags, "--log_format", "json", cwd=tmp_path).stderr)["level"] == "error"


def test_the_hub_out_of_reach(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
        }
        done = create("--input", ROOT / "examples/corpus", cwd=tmp_path, env=os.environ | hub)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 2)
    assert "Hub cannot be reached" in done.stderr


WITHOUT_NETWORK = """
import runpy, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(event, arguments, file=sys.stderr)
        raise OSError("this test allows no network")

sys.addaudithook(refuse)
runpy.run_module("pipeline.create_tfrecords", run_name="__main__")
"""


def test_a_local_run_looks_for_no_cloud_and_shows_no_librarys_logs(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        # The libraries may look for a metadata host here, and it is this port.
        environment = os.environ | dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), address)
        environment |= {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{address}"}
        environment |= {"NO_GCE_CHECK": "false", "AWS_EC2_METADATA_DISABLED": "false"}
        flags = ["--input", ROOT / "examples/corpus", "--encoder_path", "sample", "--chunk_size", "128", "--quiet"]
        line = [sys.executable, "-c", WITHOUT_NETWORK, *flags]
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
