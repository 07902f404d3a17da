"""What a remote runner needs, checked before anything is submitted."""

import importlib.util
import os
import re
from typing import Any

from pipeline import storage
from pipeline.beam.options import parse_beam_flags
from pipeline.config import Config
from pipeline.config.sources import sources_of
from pipeline.errors import Problems
from pipeline.readers.read_once import is_stream

REGION_VARIABLE = "CLOUDSDK_COMPUTE_REGION"


def is_dataflow(config: Config) -> bool:
    return "dataflow" in str(config.runner).lower()


def _has(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def check_runner(config: Config, problems: Problems) -> None:
    from apache_beam.runners import create_runner

    if is_dataflow(config) and not (_has("google.cloud.storage") and _has("google.cloud.dataflow")):
        problems.add("Dataflow needs the gcp extra", 'In the checkout, run: pip install ".[gcp]"')
    else:
        try:
            create_runner(config.runner)
        except (ValueError, ImportError):
            problems.add(f"Beam has no --runner {config.runner}", "Use DataflowRunner, FlinkRunner or PortableRunner.")
    options = parse_beam_flags(config.beam_options).get_all_options()
    if is_dataflow(config):
        _check_dataflow(config, options, problems)
    elif options["no_wait_until_finish"] and options["environment_type"] == "LOOPBACK":
        problems.add("--no_wait_until_finish would end the LOOPBACK worker, which is this process", "Leave it out.")


def _check_dataflow(config: Config, options: dict[str, Any], problems: Problems) -> None:
    paths = [("input", source.settings.path) for source in sources_of(config) if not is_stream(source.settings.path)]
    for what, path in (*paths, ("--output_dir", config.output_dir), ("--work_dir", config.work_dir)):
        if path and not storage.is_remote(path):
            problems.add(f"{what} {path} is a local path, which Dataflow's workers cannot reach", "Use a gs:// path.")
    if not options["project"]:
        problems.add("Dataflow needs a project", "Pass --project with your Google Cloud project's id.")
    if not (options["region"] or os.environ.get(REGION_VARIABLE)):
        problems.add("Dataflow needs a region", "Pass --region, such as us-central1: best where the bucket is.")
    # Without a usable one, Beam would create a bucket unasked.
    own_folders = {name: options[name] for name in ("temp_location", "staging_location") if options[name]}
    for name, path in own_folders.items():
        if not re.fullmatch("gs://[^/]+/.*", path):
            problems.add(f"--{name} {path} is not a folder on gs://", "Write it as gs://BUCKET/FOLDER.")
    if (config.work_dir or config.output_dir).startswith("s3://") and not own_folders:
        problems.add("Dataflow needs a gs:// folder for its own files", "Pass --temp_location.")
