"""Checks Beam's own flags and the chosen runner. Beam is imported only when a function needs it."""

import argparse
import contextlib
import functools
import importlib.metadata
import importlib.util
import io
import os
import re
import threading
from collections.abc import Sequence
from typing import Any

from pipeline import storage
from pipeline.common.errors import Problems, SettingsError, printable
from pipeline.config import Config
from pipeline.config.sources import sources_of
from pipeline.readers.streams import is_stream
from pipeline.runtime.beam.logs import logging_left_alone

_REDIRECTING = threading.Lock()  # two threads that redirect stderr at once may never restore it

REGION_VARIABLE = "CLOUDSDK_COMPUTE_REGION"


def is_beam_flag(flag: str) -> bool:
    parser, _ = _parser_and_names()
    try:
        with _REDIRECTING, contextlib.redirect_stderr(io.StringIO()):
            _, unknown = parser.parse_known_args([flag])
    except SystemExit:  # it wants a value
        return True
    return not unknown


def usual_beam_flags() -> list[str]:
    """A flag for each of Beam's options, to suggest in place of a mistyped one."""
    return [f"--{name}" for name in _parser_and_names()[1]]


def parse_beam_flags(flags: Sequence[str]) -> Any:
    """Beam's `PipelineOptions`. An error names the flag, and does not repeat the values, which may be secret."""
    from apache_beam.options.pipeline_options import PipelineOptions

    for flag in flags:
        name = flag.partition("=")[0]
        if name.startswith("--") and not is_beam_flag(name):
            raise SettingsError(f"Beam has no option {name}", "Check its spelling.")
    complaint = io.StringIO()
    try:
        with _REDIRECTING, contextlib.redirect_stderr(complaint):
            options = PipelineOptions(list(flags))
            options.get_all_options()
    except (SystemExit, ValueError) as error:
        reason = complaint.getvalue().rpartition("error: ")[2].strip() or str(error)
        raise SettingsError(
            f"Beam refuses its options: {reason.partition(': ')[0]}", "Check that option's value."
        ) from None
    return options


@functools.cache
def _parser_and_names() -> tuple[argparse.ArgumentParser, list[str]]:
    with logging_left_alone():  # flags are parsed before a run has its logging
        from apache_beam.options.pipeline_options import PipelineOptions

    parsers: list[argparse.ArgumentParser] = []
    names = PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    return parsers[0], list(names)


def is_dataflow(config: Config) -> bool:
    return "dataflow" in str(config.runner).lower()


def check_runner(config: Config, problems: Problems) -> None:
    """Adds to `problems` whatever would keep the job from running on the chosen runner."""
    from apache_beam.runners import create_runner

    if is_dataflow(config) and not _has_gcp_extra():
        problems.add("Dataflow needs the gcp extra", 'In the checkout, run: pip install ".[gcp]"')
    else:
        try:
            create_runner(config.runner)
        except (ValueError, ImportError):
            problems.add(f"Beam has no --runner {config.runner}", "Use ray, DataflowRunner or another of Beam's.")
    options = parse_beam_flags(config.beam_options).get_all_options()
    if is_dataflow(config):
        _check_dataflow(config, options, problems)
        return
    service = _service_that_ends_with_launcher(str(config.runner), options) if options["no_wait_until_finish"] else None
    if service:
        problems.add(
            f"--no_wait_until_finish would end the job, because {service} ends with this process",
            "Leave it out, or use a job server and workers of their own (--job_endpoint and --environment_type).",
        )


def _service_that_ends_with_launcher(runner: str, options: dict[str, Any]) -> str | None:
    """The worker or job server that Beam would run inside the launcher, or as its child, if there is one."""
    runner = runner.lower()
    has_no_cluster = (
        "prism" in runner
        or ("flink" in runner and options["flink_master"] in ("[local]", "[auto]"))
        or ("spark" in runner and re.fullmatch(r"local(\[.+\])?", options["spark_master_url"]))
    )
    # LOOPBACK is what those runners choose when no environment is named.
    if options["environment_type"] == "LOOPBACK" or (has_no_cluster and not options["environment_type"]):
        return "its LOOPBACK worker"
    if options["job_endpoint"] == "embed" or (has_no_cluster and not options["job_endpoint"]):
        return "the job server that Beam starts"
    return None


def check_paths_are_remote(config: Config, problems: Problems) -> None:
    """Reports the paths that Dataflow's workers cannot reach."""
    paths = [("input", source.settings.path) for source in sources_of(config) if not is_stream(source.settings.path)]
    paths += [("--exclude_dataset", path) for path in config.exclude_dataset]
    for what, path in (*paths, ("--output_dir", config.output_dir), ("--work_dir", config.work_dir)):
        if path and not storage.is_url(path):
            problems.add(f"{what} {path} is a local path, which Dataflow's workers cannot reach", "Use a gs:// path.")


def _check_dataflow(config: Config, options: dict[str, Any], problems: Problems) -> None:
    check_paths_are_remote(config, problems)
    if not options["project"]:
        problems.add("Dataflow needs a project", "Pass --project with your Google Cloud project's id.")
    if not (options["region"] or os.environ.get(REGION_VARIABLE)):
        problems.add("Dataflow needs a region", "Pass --region, such as us-central1: best where the bucket is.")
    if options["template_location"]:
        _check_no_web_input(config, problems)
    # Without a usable one, Beam would create a bucket unasked.
    own_folders = {name: options[name] for name in ("temp_location", "staging_location") if options[name]}
    for name, path in own_folders.items():
        if not re.fullmatch("gs://[^/]+/.*", path):
            problems.add(f"--{name} {path} is not a folder on gs://", "Write it as gs://BUCKET/FOLDER.")
    if (config.work_dir or config.output_dir).startswith("s3://") and not own_folders:
        problems.add("Dataflow needs a gs:// folder for its own files", "Pass --temp_location.")


def _check_no_web_input(config: Config, problems: Problems) -> None:
    """Reports the inputs that the launcher would download whole, for which a template's launch has no time."""
    for source in sources_of(config):
        if storage.is_web(source.settings.path):
            problems.add(
                f"input {printable(storage.without_secrets(source.settings.path))} would have to be downloaded "
                "within the 12 minutes of a Flex Template's launch",
                "Copy it to a bucket first, as with `curl -fL ADDRESS | gcloud storage cp - gs://BUCKET/NAME`.",
            )


def _has_gcp_extra() -> bool:
    """Whether the clients of Cloud Storage and Dataflow are installed. Beam changed the second in 2.75."""
    major, minor = map(int, importlib.metadata.version("apache-beam").split(".")[:2])
    dataflow_client = "google.cloud.dataflow" if (major, minor) >= (2, 75) else "apitools"
    return _is_installed("google.cloud.storage") and _is_installed(dataflow_client)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
