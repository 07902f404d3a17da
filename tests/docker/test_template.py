"""What can be checked of the image and the Flex Template without building them."""

import importlib.metadata
import json
import re
import runpy
import subprocess
import sys
import tomllib

from pipeline.cli.create import make_parser, parse_config
from pipeline.config import Config
from pipeline.config.declaration import declarations
from pipeline.config.rules import objectives_taking
from pipeline.config.values import switch
from tests import emulators
from tests.runtime.dataflow_stand_in import flex_template_flags
from tests.support import ROOT, jsonl, random_documents

gcs = emulators.gcs
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
METADATA = json.loads((ROOT / "docker/metadata.json").read_text())


def test_the_base_images_have_our_beam_and_one_python():
    python, beam = re.search(r"BEAM_IMAGE=apache/beam_python([\d.]+)_sdk:(\S+)", DOCKERFILE).groups()
    assert f"apache-beam=={beam}" in (ROOT / "constraints.txt").read_text().split()
    assert beam == importlib.metadata.version("apache-beam")
    assert f"/python{python.replace('.', '')}-template-launcher-base" in DOCKERFILE


def test_the_image_has_all_that_any_flag_can_need():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = re.search(r"/opt/tfrecord-pipeline\[(.*)\]", DOCKERFILE)[1].split(",")
    installed = {requirement for name in named for requirement in extras[name]}
    not_for_templates = ("dev", "ray")  # a template takes no --runner
    assert [name for name in extras if name not in not_for_templates and not set(extras[name]) <= installed] == []


def test_the_templates_parameters_are_our_flags(capsys):
    runpy.run_path(str(ROOT / "docker/metadata.py"), run_name="__main__")
    assert json.loads(capsys.readouterr().out) == METADATA, "run: python docker/metadata.py > docker/metadata.json"
    spread = runpy.run_path(str(ROOT / "docker/flex_template.py"))["spread"]
    flags = {spread(f"--{parameter['name']}=x")[0].removesuffix("=x") for parameter in METADATA["parameters"]}
    assert "--labels" in flags and flags <= set(make_parser("create").flags)


def test_switches_take_a_value():
    switches = [name for name, declared in declarations(Config).items() if declared.parse is switch]
    flags = ["--input_dir=gs://b/in", "--add_tokens=x", "--validation_fraction=0.1"]
    for name in switches:
        objective = [f"--objective={only}" for only in objectives_taking(name)[:1]]
        for text, value in (("true", True), ("false", False)):
            assert getattr(parse_config("create", [*flags, *objective, f"--{name}={text}"]), name) is value


def test_the_launchers_file_plans_the_job_and_writes_it_down(gcs):
    entry = re.search(r"FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/tfrecord-pipeline/(\S+)", DOCKERFILE)[1]
    assert f"!{entry}" in (ROOT / ".dockerignore").read_text().split()
    one, two = (gcs.put(key, jsonl(random_documents(20))) for key in ("one.jsonl", "and two.jsonl"))
    parameters = [f"--input_dir={one} '{two}'", f"--output_dir={gcs.url}/out", "--encoder_path=sample"]
    command = [
        sys.executable,
        ROOT / entry,
        *flex_template_flags(gcs),
        *parameters,
        "--chunk_size=16",
        "--shuffle=true",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert [line[:15] for line in done.stderr.splitlines()] == ["Reading 2 files"], done.stderr
    job = json.loads(gcs.get("launch/job_object"))
    assert (job["name"], job["labels"]) == ("from-template", {"team": "data"})
    (graph,) = (gcs.get(key) for key in gcs.list("staging/") if key.endswith("pipeline.pb"))
    assert b"shuffle_1/Plan" in graph
    assert "out/.dataset.lock" not in gcs.list()
