"""Submits the graph to Dataflow, or to another of Beam's runners."""

import importlib.util
import logging
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipeline import events, storage
from pipeline.config import Config
from pipeline.config.sources import sources_of
from pipeline.corpus.streams import is_stream
from pipeline.errors import PipelineError, Problems, SettingsError, from_wire
from pipeline.execution.beam_flags import parse_beam_flags
from pipeline.execution.ticket import Ticket
from pipeline.execution.worker_wheel import build_wheel
from pipeline.hashing import fingerprint

_REGION_VARIABLE = "CLOUDSDK_COMPUTE_REGION"
_KEPT = "run the same command: finished work is kept."
# Beam says these of every wheel, and of every bucket with the default policy.
_IDLE_ADVICE = re.compile("tfrecord_pipeline-.* must be binary-compatible|has soft-delete policy enabled")


def _is_dataflow(config: Config) -> bool:
    return "dataflow" in str(config.runner).lower()


def _has(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def check_runner(config: Config, problems: Problems) -> None:
    from apache_beam.runners import create_runner

    if _is_dataflow(config) and not (_has("google.cloud.storage") and _has("google.cloud.dataflow")):
        problems.add("Dataflow needs the gcp extra", 'In the checkout, run: pip install ".[gcp]"')
    else:
        try:
            create_runner(config.runner)
        except (ValueError, ImportError):
            problems.add(f"Beam has no --runner {config.runner}", "Use DataflowRunner, FlinkRunner or PortableRunner.")
    options = parse_beam_flags(config.beam_options).get_all_options()
    if _is_dataflow(config):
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
    if not (options["region"] or os.environ.get(_REGION_VARIABLE)):
        problems.add("Dataflow needs a region", "Pass --region, such as us-central1: best where the bucket is.")
    # Without a usable one, Beam would create a bucket unasked.
    own_folders = {name: options[name] for name in ("temp_location", "staging_location") if options[name]}
    for name, path in own_folders.items():
        if not re.fullmatch("gs://[^/]+/.*", path):
            problems.add(f"--{name} {path} is not a folder on gs://", "Write it as gs://BUCKET/FOLDER.")
    if (config.work_dir or config.output_dir).startswith("s3://") and not own_folders:
        problems.add("Dataflow needs a gs:// folder for its own files", "Pass --temp_location.")


def _beam_folder(ticket: Ticket) -> str:
    """Beside the work folder: that is deleted while the job still runs, when a new worker may yet need the wheel."""
    return ticket.work.removesuffix("work") + "beam"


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
        cloud.region = cloud.region or os.environ[_REGION_VARIABLE]
        cloud.temp_location = cloud.temp_location or cloud.staging_location or _beam_folder(ticket)
        # Dataflow refuses a second active job of one name, which guards the dataset once our lock has gone with us.
        name = re.sub("[^a-z0-9]+", "-", config.name.lower())[:30]
        cloud.job_name = cloud.job_name or f"tfrecords-{name}-{fingerprint(ticket.manifest)[:12]}"
        if cloud.no_auth:
            from apache_beam.internal.gcp import auth

            auth._Credentials._credentials_init = True  # --no_auth does not reach the code that stages files
    return options


def run_remotely(config: Config, ticket: Ticket) -> bool:
    """False if the job was left running."""
    show = events.current_listener()

    def listen(event: events.Event) -> None:
        """Beam logs each error that it then raises."""
        if isinstance(event, events.Log) and (event.level >= logging.ERROR or _IDLE_ADVICE.search(event.message)):
            event = replace(event, level=logging.DEBUG)
        show(event)

    with events.sent_to(listen):
        result, options = _submit(config, ticket)
        if _is_dataflow(config) and result.has_job:
            events.info(
                "Submitted. The job goes on without this process: https://console.cloud.google.com/dataflow/jobs/"
                f"{options['region']}/{result.job_id()}?project={options['project']}"
            )
        # A Flex Template's launcher only writes the job down, and Dataflow starts it.
        if options["no_wait_until_finish"] or options["template_location"]:
            return False
        _wait(result)
    if options["temp_location"] == _beam_folder(ticket):
        with suppress(OSError):  # the dataset is whole all the same
            for file in storage.list_files(_beam_folder(ticket), f"{options['job_name']}.", recursive=True):
                storage.delete(file.path)
    return True


def _submit(config: Config, ticket: Ticket) -> tuple[Any, dict[str, Any]]:
    """Returns Beam's handle on the job, and the options that it was given."""
    import apache_beam as beam

    from pipeline.execution import graph

    with tempfile.TemporaryDirectory() as scratch:
        options = _options(config, ticket, scratch)
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise SettingsError(f"Beam refuses its options: {_reason(error)}", "Check their values.") from error
        graph.build(pipeline, ticket)
        given = options.get_all_options()
        try:
            return pipeline.run(), given
        except Exception as error:
            if type(error).__name__ in ("DataflowJobAlreadyExistsError", "AlreadyExists", "Conflict"):
                raise SettingsError(
                    f"a Dataflow job named {given['job_name']} is still running",
                    "Wait for it or cancel it, or choose another --name or --output_dir.",
                ) from error
            raise from_wire(str(error)) or PipelineError(
                f"the job could not be submitted to {config.runner}: {_reason(error)}", f"Mend that, then {_KEPT}"
            ) from error


def _wait(result: Any) -> None:
    try:
        state = result.wait_until_finish()
    except AssertionError as error:  # how Dataflow's runner says that its polling broke off
        raise PipelineError(
            "contact with the job was lost", f"It may still be running. Once it has ended, {_KEPT}"
        ) from error
    except Exception as error:
        reason = _reason(error).removesuffix(", Error: None")
        raise from_wire(str(error)) or PipelineError(
            f"the job did not finish: {reason}", f"To go on, {_KEPT}"
        ) from error
    if state != "DONE":
        raise PipelineError(f"the job ended as {state}", f"To go on, {_KEPT}")


def _reason(error: Exception) -> str:
    """Of a worker's traceback only the last line, which names the exception."""
    text = str(error).strip() or type(error).__name__
    return text.splitlines()[-1] if "Traceback (most recent call last)" in text else " ".join(text.split())
