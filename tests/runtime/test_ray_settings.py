"""What --runner ray refuses before it needs Ray. tests/with_ray has the tests on a cluster."""

import re
import sys

import pytest

from pipeline import Config, SettingsError
from tests.support import ROOT, random_documents


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def test_the_extra_is_named(make, tmp_path):
    with pytest.raises(
        SettingsError, match=re.escape('needs the ray extra\n  In the checkout, run: pip install ".[ray]"')
    ):
        make(random_documents(9), runner="ray", processes=None)
    assert not (tmp_path / "out0").exists()


@pytest.mark.parametrize("address", ["local", "ray://head:10001", "http://head:8265", "head", "head:99999"])
def test_only_the_address_of_a_running_cluster_is_taken(make, monkeypatch, address):
    with pytest.raises(SettingsError, match=f'--ray_address is "{address}", but must be auto, or the HOST:PORT'):
        Config(runner="ray", ray_address=address)
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(SettingsError, match=f'RAY_ADDRESS is "{address}"'):
        make(random_documents(9), runner="ray", processes=None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ray_address": "head:6379"}, "--ray_address does nothing without --runner ray"),
        ({"runner": "ray", "processes": 2}, "--processes does not apply"),
        ({"runner": "ray", "beam_options": ["--num_workers=2"]}, "--num_workers does not apply"),
    ],
)
def test_flags_that_would_do_nothing(settings, message):
    with pytest.raises(SettingsError, match=message):
        Config(**settings)


def test_the_kuberay_job_names_the_version_in_the_image():
    pinned = re.search(r"(?m)^ray==(.*)", (ROOT / "constraints.txt").read_text())[1]
    assert f'rayVersion: "{pinned}"' in (ROOT / "examples/cluster/kuberay.yaml").read_text()
