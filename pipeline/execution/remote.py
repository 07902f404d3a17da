"""Submits the graph to Dataflow, or to another of Beam's runners."""

import importlib.util
import os
import re
import tempfile
from typing import Any

from pipeline import events, storage
from pipeline.config import Config
from pipeline.config.sources import sources_of
from pipeline.corpus.streams import is_stream
from pipeline.errors import PipelineError, Problems, from_wire
from pipeline.execution.beam_flags import parse_beam_flags
from pipeline.execution.ticket import Ticket
from pipeline.execution.worker_wheel import build_wheel


def _is_dataflow(config: Config) -> bool:
    return "dataflow" in str(config.runner).lower()


def _has(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def check_runner(config: Config, problems: Problems) -> None:
    from apache_beam.runners import create_runner

    try:
        create_runner(config.runner)
    except (ValueError, ImportError):
        problems.add(f"Beam has no --runner {config.runner}", "Use DataflowRunner, FlinkRunner or PortableRunner.")
    if not _is_dataflow(config):
        return
    if not (_has("google.cloud.storage") and _has("google.cloud.dataflow")):
        problems.add("Dataflow needs the gcp extra", 'In the checkout, run: pip install ".[gcp]"')
    paths = [("input", source.settings.path) for source in sources_of(config) if not is_stream(source.settings.path)]
    for what, path in (*paths, ("--output_dir", config.output_dir), ("--work_dir", config.work_dir)):
        if path and not storage.is_remote(path):
            problems.add(f"{what} {path} is a local path, which Dataflow's workers cannot reach", "Use a gs:// path.")
    with problems.gathering():
        options = parse_beam_flags(config.beam_options).get_all_options()
        if not options["project"]:
            problems.add("Dataflow needs a project", "Pass --project with your Google Cloud project's id.")
        if not (options["region"] or os.environ.get("CLOUDSDK_COMPUTE_REGION")):
            problems.add("Dataflow needs a region", "Pass --region, such as us-central1: best where the bucket is.")
        if (config.work_dir or config.output_dir).startswith("s3://") and not options["temp_location"]:
            problems.add("Dataflow needs a gs:// folder for its own files", "Pass --temp_location.")


def _options(config: Config, ticket: Ticket, scratch: str) -> Any:
    from apache_beam.options import pipeline_options as beam

    options = parse_beam_flags([*config.beam_options, f"--runner={config.runner}"])
    given, setup = options.get_all_options(), options.view_as(beam.SetupOptions)
    setup.save_main_session = False
    has_image = given["sdk_container_image"] or (given["environment_config"] and not _is_dataflow(config))
    if has_image and setup.sdk_location == "default":
        setup.sdk_location = "container"
    if not has_image and given["environment_type"] in (None, "DOCKER"):
        setup.extra_packages = [*(setup.extra_packages or ()), build_wheel(scratch)]
    # That runs `pip freeze`, and not every environment has pip.
    options.view_as(beam.DebugOptions).add_experiment("disable_logging_submission_environment")
    if _is_dataflow(config):
        cloud = options.view_as(beam.GoogleCloudOptions)
        cloud.temp_location = cloud.temp_location or storage.join(ticket.work, "beam")
        name = re.sub("[^a-z0-9]+", "-", config.name.lower())[:30]
        cloud.job_name = cloud.job_name or f"tfrecords-{name}-{ticket.run_id[:8]}"
        if cloud.no_auth:
            from apache_beam.internal.gcp import auth

            auth._Credentials._credentials_init = True  # --no_auth does not reach the code that stages files
    return options


def run_remotely(config: Config, ticket: Ticket) -> bool:
    """False if the job was left running."""
    import apache_beam as beam

    from pipeline.execution import graph

    try:
        with tempfile.TemporaryDirectory() as scratch:
            options = _options(config, ticket, scratch)
            graph.build(pipeline := beam.Pipeline(options=options), ticket)
            result = pipeline.run()
        given = options.get_all_options()
        if _is_dataflow(config) and result.has_job:
            events.info(
                "Submitted. The job goes on without this process: https://console.cloud.google.com/dataflow/jobs/"
                f"{given['region']}/{result.job_id()}?project={given['project']}"
            )
        # A Flex Template's launcher only writes the job down, and Dataflow starts it.
        if given["no_wait_until_finish"] or given["template_location"]:
            return False
        state = result.wait_until_finish()
    except PipelineError:
        raise
    except Exception as error:
        reason = str(error).strip() or type(error).__name__
        raise from_wire(reason) or PipelineError(
            f"{config.runner} failed: {reason}", "Mend that, then run the same command: finished work is kept."
        ) from error
    if state != "DONE":
        raise PipelineError(f"the job ended as {state}", "Run the same command again: finished work is kept.")
    return True
