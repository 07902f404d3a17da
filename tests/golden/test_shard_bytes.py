"""Every release writes the shard bytes of the release that added a job."""

import pytest

import pipeline
from tests.golden import jobs


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return jobs.write_inputs(tmp_path_factory.mktemp("golden"))


def marked(name):
    """The jobs with the most stages also test Beam's graph."""
    return pytest.param(name, marks=[pytest.mark.through_beam] if name.endswith("everything") else [])


@pytest.mark.parametrize("name", list(map(marked, jobs.JOBS)))
def test_the_shards_have_the_pinned_hashes(inputs, tmp_path, name):
    pytest.importorskip(jobs.EXTRAS.get(name, "pipeline"))
    pipeline.run(pipeline.Config(**jobs.settings_of(name, inputs), output_dir=tmp_path, processes=1))
    assert jobs.shard_hashes(tmp_path) == jobs.pinned_hashes(name)
