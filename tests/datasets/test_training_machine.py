"""`open_dataset` works in an environment that has only the packages that docs/python-api.md names."""

import importlib.metadata
import json
import os
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.emulators import gcs, s3  # noqa: F401
from tests.support import ROOT, Made

SECTION = (ROOT / "docs/python-api.md").read_text().partition("### On a training machine")[2]
COMMANDS = re.findall(r"(?m)^pip install .*", SECTION)
ALSO_INSTALL = dict(re.findall(r"(?m)^\| `?(ArrayRecord|gs|s3).* \| `(.*)` \|$", SECTION))
STORED = ROOT / "tests/stored"
READ = """
import importlib.util, json, pickle, sys, pipeline
assert not any(map(importlib.util.find_spec, ["tensorflow", "apache_beam", "pyarrow", "tokenizers"]))
records = pickle.loads(pickle.dumps(pipeline.open_dataset(sys.argv[1])))
print(json.dumps([record["text"].tolist() for record in records]))
"""


def read(environment, path):
    """Runs in isolated mode, which ignores PYTHONPATH and the current folder."""
    return subprocess.run([environment / "bin/python", "-I", "-c", READ, path], capture_output=True, text=True)


def assert_reads(environment, kind, path=None):
    done = read(environment, path or STORED / kind)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == Made(STORED / kind).texts()


def test_with_links_to_the_named_packages(tmp_path):
    venv.create(tmp_path)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(tmp_path)}))
    (site / "pipeline").symlink_to(ROOT / "pipeline")
    for package in COMMANDS[1].split()[2:]:
        for file in importlib.metadata.files(package):
            if file.parts[0] != "..":  # not its scripts
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                (site / file).symlink_to(file.locate())
    assert_reads(tmp_path, "kept_text")
    assert_reads(tmp_path, "megatron")
    assert "pip install 'array-record" in read(tmp_path, STORED / "array_record").stderr


@pytest.mark.engines
def test_installed_as_the_manual_says(tmp_path, gcs, s3):  # noqa: F811
    def run(command):
        variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PIP_CONSTRAINT": str(ROOT / "constraints.txt")}
        subprocess.run(command.split(), cwd=ROOT, env=os.environ | variables | {"PYTHONPATH": ""}, check=True)

    venv.create(tmp_path, with_pip=True)
    for command in COMMANDS:
        run(command)
    assert_reads(tmp_path, "kept_text")
    assert_reads(tmp_path, "megatron")
    run(f"pip install {ALSO_INSTALL['ArrayRecord']}")
    assert_reads(tmp_path, "array_record")
    for scheme, bucket in (("s3", s3), ("gs", gcs)):
        run(f"pip install {ALSO_INSTALL[scheme]}")
        assert_reads(tmp_path, "array_record", bucket.put_folder("data", STORED / "array_record"))
