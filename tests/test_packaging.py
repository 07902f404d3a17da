import os
import re
import subprocess
import sys
import zipfile

import pipeline
from tests.support import ROOT, Made


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = "import pipeline, runpy; print(pipeline.__file__)\n"
    script += "runpy.run_module('pipeline.create_tfrecords', run_name='__main__')"
    flags = ["--input", ROOT / "examples/corpus", "--encoder_path", "sample", "--processes", "2"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", script, *flags], cwd=tmp_path, env=environment, text=True)
    assert printed.startswith(str(tmp_path / "site"))
    assert {len(text) for text in Made(tmp_path / "tfrecords").texts()} == {2049}


def test_constraints_are_plain_pins():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+( ; .+)?", line) for line in lines)


def test_the_public_api():
    names = ["Config", "DataError", "Input", "PipelineError", "SettingsError", "open_dataset", "run", "tf_dataset"]
    names += ["CreateDataset", "ReadDataset", "WriteDataset"]
    assert sorted(pipeline.__all__) == sorted(names)
    assert all(callable(getattr(pipeline, name)) for name in names)
