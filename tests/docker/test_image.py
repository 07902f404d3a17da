"""Builds the image with buildah and runs it. The base is a stand-in: Debian with Python, and no Beam or launcher."""

import json
import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests import emulators
from tests.runtime.dataflow_stand_in import flex_template_flags
from tests.support import ROOT, Made

pytestmark = pytest.mark.engines
gcs = emulators.gcs

CORPUS = ROOT / "examples/corpus"
LAUNCHER = "/opt/google/dataflow/python_template_launcher"
STAND_IN = f"""
python3 -m venv /opt/python
mkdir -p /opt/apache/beam {os.path.dirname(LAUNCHER)}
touch /opt/apache/beam/boot
"""


class Image:
    def __init__(self, store):
        self._buildah = ["buildah", "--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run"]

    def buildah(self, *arguments):
        done = subprocess.run([*self._buildah, *map(str, arguments)], capture_output=True, text=True, timeout=1800)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    def run(self, container, *command, options=()):
        return self.buildah("run", "--isolation=chroot", *options, container, "--", *command)

    def make_stand_ins(self, root):
        launcher = self.buildah("from", "scratch")
        self.buildah("copy", launcher, shutil.which("true"), LAUNCHER)
        self.buildah("commit", "--rm", launcher, "launcher-stand-in")
        base = self.buildah("from", "scratch")
        self.buildah("copy", base, root, "/")
        self.run(base, "/bin/sh", "-ec", STAND_IN)
        # The build's pip trusts and asks whom this machine's does.
        self.buildah("copy", base, os.path.realpath(ssl.get_default_verify_paths().cafile), "/etc/trusted.pem")
        settings = {"PATH": "/opt/python/bin:/usr/bin:/bin", "PIP_CERT": "/etc/trusted.pem"}
        settings |= {name: os.environ[name] for name in ["PIP_INDEX_URL"] if name in os.environ}
        self.buildah("config", *(f"--env={name}={value}" for name, value in settings.items()), base)
        self.buildah("commit", "--rm", base, "beam-stand-in")


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory() as store:  # not pytest's, which would keep these gigabytes
        image = Image(store)
        image.make_stand_ins(os.environ.get("STAND_IN_ROOT") or pytest.fail("run this with .ci/engines"))
        bases = ["--build-arg=BEAM_IMAGE=beam-stand-in", "--build-arg=LAUNCHER_IMAGE=launcher-stand-in"]
        dockerfile = ROOT / "docker/Dockerfile"
        image.buildah("bud", "--pull-never", "--isolation=chroot", *bases, "-f", dockerfile, "-t", "built", ROOT)
        image.container = image.buildah("from", "--pull-never", "built")
        yield image


def test_the_main_job_gives_the_same_bytes_in_the_image(image, make, tmp_path):
    (output := tmp_path / "from-image").mkdir()
    flags = ["--input_dir=/corpus", "--output_dir=/out", "--encoder_path=sample", "--chunk_size=16", "--processes=2"]
    volumes = [f"--volume={shutil.copytree(CORPUS, tmp_path / 'corpus')}:/corpus", f"--volume={output}:/out"]
    image.run(image.container, "tfrecord-pipeline", "create", *flags, options=volumes)
    assert Made(output).shards() == make(CORPUS, encoder_path="sample").shards()
    assert f"apache-beam=={Made(output).manifest['versions']['apache-beam']}" in (ROOT / "constraints.txt").read_text()


def test_it_has_a_workers_entry_point_and_only_the_files_that_it_needs(image):
    settings = json.loads(image.buildah("inspect", "--type=image", "built"))["OCIv1"]["config"]
    assert settings["Entrypoint"] == ["/opt/apache/beam/boot"]
    root = Path(image.buildah("mount", image.container))
    assert (root / LAUNCHER.lstrip("/")).is_file()
    assert not {".git", ".venv", "tests", "examples"} & set(os.listdir(root / "opt/tfrecord-pipeline"))


def test_its_flex_template_file_writes_a_job(image, gcs):
    flags = [*flex_template_flags(gcs), f"--input_dir={gcs.put_folder('in', CORPUS)}", "--encoder_path=sample"]
    environment = [f"--env={name}={os.environ[name]}" for name in ("STORAGE_EMULATOR_HOST", "NO_GCE_CHECK")]
    script = 'python "$FLEX_TEMPLATE_PYTHON_PY_FILE" "$@"'
    image.run(image.container, "sh", "-c", script, "sh", *flags, f"--output_dir={gcs.url}/out", options=environment)
    assert json.loads(gcs.get("launch/job_object"))["name"] == "from-template"
