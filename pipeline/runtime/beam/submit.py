"""Submits the graph to Dataflow, or to another of Beam's runners."""

import base64
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pipeline
from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import DATAFLOW_ADVICE, RUN_AGAIN, PipelineError, SettingsError, from_wire
from pipeline.common.hashing import fingerprint
from pipeline.config import Config
from pipeline.datasets.paths import manifest_path
from pipeline.runtime.beam.logs import beam_quieted
from pipeline.runtime.beam.options import REGION_VARIABLE, is_dataflow, parse_beam_flags
from pipeline.runtime.job import JobHandle
from pipeline.runtime.stage import AnyStage
from pipeline.storage.flags import without_credentials

_NEEDED_BY_WORKERS = (
    "ftfy",
    "google-crc32c",
    "jinja2",
    "msgspec",
    "orjson",
    "sentencepiece",
    "tokenizers",
    "xxhash",
    "zlib-ng",
)
# Workers get each of these where the launcher has it.
_EXTRAS = ("array-record", "cloudpickle", "fasttext-predict", "fastwarc", "gigatoken", "py3langid", "resiliparse")

_OUT_OF_MEMORY = re.compile("(?i:out of memory)|MemoryError|OOM|lost contact with the service")
_OUT_OF_SPACE = re.compile("No space left on device")


def run_remotely(config: Config, handle: JobHandle, stages: Sequence[AnyStage], checkpoint: str) -> bool:
    """Submits the job and waits for it. Returns False if the job was left running."""
    if is_dataflow(config):
        # Its graph is stored in a bucket. Its workers find the credentials among the job's options.
        handle = replace(handle, storage_flags=without_credentials(handle.storage_flags))
    with beam_quieted():
        result, options = _submit(config, handle, stages, checkpoint)
        if is_dataflow(config) and result.has_job:
            events.info(
                "Submitted. The job goes on without this process: https://console.cloud.google.com/dataflow/jobs/"
                f"{options['region']}/{result.job_id()}?project={options['project']}"
            )
        # A Flex Template's launcher only writes the job down, and Dataflow starts it.
        if options["no_wait_until_finish"] or options["template_location"]:
            return False
        _wait(result, is_dataflow(config))
    if options["temp_location"] == _beam_folder(handle):
        with suppress(OSError):  # the dataset is complete all the same
            for file in storage.list_files(_beam_folder(handle), f"{options['job_name']}.", recursive=True):
                storage.delete(file.path)
    return True


def _submit(
    config: Config, handle: JobHandle, stages: Sequence[AnyStage], checkpoint: str
) -> tuple[Any, dict[str, Any]]:
    """Starts the job. Returns Beam's handle on the job, and the options that it was given."""
    import apache_beam as beam

    from pipeline.runtime.beam.graph import RunJob, WorkerExecutor

    with tempfile.TemporaryDirectory() as scratch:
        options = _options(config, handle, scratch)
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise SettingsError(f"Beam refuses its options: {_reason(error)}", "Check their values.") from error
        pipeline | "CreateDataset" >> RunJob(stages, checkpoint, WorkerExecutor(handle))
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
                f"the job could not be submitted to {config.runner}: {_reason(error)}", f"Fix that. {RUN_AGAIN}"
            ) from error


def _beam_folder(handle: JobHandle) -> str:
    """The folder for Beam's staged files. A late worker may need them after the work folder has been deleted."""
    return handle.work.root.removesuffix("work") + "beam"


def _options(config: Config, handle: JobHandle, scratch: str) -> Any:
    """The user's Beam options, with our defaults. The workers' wheel is built in the folder `scratch`."""
    from apache_beam.options import pipeline_options as beam

    options = parse_beam_flags([*config.beam_options, f"--runner={config.runner}"])
    given = options.get_all_options()
    setup = options.view_as(beam.SetupOptions)
    setup.save_main_session = False
    if _has_image(given, is_dataflow(config)) and setup.sdk_location == "default":
        setup.sdk_location = "container"
    if needs_wheel(given, is_dataflow(config)):
        setup.extra_packages = [*(setup.extra_packages or ()), build_wheel(scratch)]
    # That runs `pip freeze`, and not every environment has pip.
    options.view_as(beam.DebugOptions).add_experiment("disable_logging_submission_environment")
    if is_dataflow(config):
        cloud = options.view_as(beam.GoogleCloudOptions)
        cloud.region = cloud.region or os.environ[REGION_VARIABLE]
        cloud.temp_location = cloud.temp_location or cloud.staging_location or _beam_folder(handle)
        # Dataflow refuses a second active job of one name, which guards the dataset once our lock has gone with us.
        name = re.sub("[^a-z0-9]+", "-", config.name.lower())[:30]
        cloud.job_name = (
            cloud.job_name or f"tfrecords-{name}-{fingerprint(manifest_path(handle.work.output, handle.name))[:12]}"
        )
    return options


def _wait(result: Any, on_dataflow: bool) -> None:
    """Waits for the job, and raises a PipelineError unless it succeeds."""
    try:
        state = result.wait_until_finish()
    except AssertionError as error:  # how Dataflow's runner says that its polling broke off
        raise PipelineError(
            "contact with the job was lost", f"It may still be running: wait until it has ended. {RUN_AGAIN}"
        ) from error
    except Exception as error:
        reason = _reason(error).removesuffix(", Error: None")
        fix = _dataflow_fix(reason) if on_dataflow else RUN_AGAIN
        raise from_wire(str(error)) or PipelineError(f"the job did not finish: {reason}", fix) from error
    if state != "DONE":
        raise PipelineError(f"the job ended as {state}", RUN_AGAIN)


def _dataflow_fix(reason: str) -> str:
    """The advice for a failure that Dataflow reported, such as a worker that was killed and could not explain."""
    if _OUT_OF_SPACE.search(reason):
        return f"{DATAFLOW_ADVICE.disk}. {RUN_AGAIN}"
    if _OUT_OF_MEMORY.search(reason):
        return f"Memory may have run out. {DATAFLOW_ADVICE.memory}. {RUN_AGAIN}"
    return RUN_AGAIN


def _reason(error: Exception) -> str:
    """An error on one line. Of a worker's traceback that is the last line, which names the exception."""
    text = str(error).strip() or type(error).__name__
    return text.splitlines()[-1] if "Traceback (most recent call last)" in text else " ".join(text.split())


def build_wheel(folder: str) -> str:
    """Writes a wheel of this package for the workers into a folder, and returns its path.

    No build tool is used, because an installed package has no source tree.
    """
    package = Path(pipeline.__file__).parent
    name = f"tfrecord_pipeline-{pipeline.__version__}"
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in sorted(package.rglob("*.py"))}
    metadata = ["Metadata-Version: 2.1", "Name: tfrecord-pipeline", f"Version: {pipeline.__version__}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in _worker_requirements()]
    files[f"{name}.dist-info/METADATA"] = _lines(metadata)
    files[f"{name}.dist-info/WHEEL"] = _lines(
        ["Wheel-Version: 1.0", "Generator: tfrecord-pipeline", "Root-Is-Purelib: true", "Tag: py3-none-any"]
    )
    record = [f"{path},sha256={_digest(content)},{len(content)}" for path, content in files.items()]
    files[f"{name}.dist-info/RECORD"] = _lines([*record, f"{name}.dist-info/RECORD,,"])
    path = str(Path(folder, f"{name}-py3-none-any.whl"))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, content in files.items():
            wheel.writestr(member, content)
    return path


def _worker_requirements() -> list[str]:
    """What the workers install: the launcher's own versions, so that they give the same ids, and no TensorFlow."""
    requirements = [f"{library}=={importlib.metadata.version(library)}" for library in _NEEDED_BY_WORKERS]
    requirements += ["numpy>=2.0", "protobuf", "pyarrow>=18", "backports.zstd; python_version < '3.14'"]
    if importlib.util.find_spec("boto3"):  # Beam's image promises only the gcp extra
        requirements.append("boto3>=1.38")
    if importlib.util.find_spec("gigatoken"):
        requirements.append("psutil>=5.9")
    requirements.append("huggingface-hub>=1.2,<3")
    for library in _EXTRAS:
        with suppress(importlib.metadata.PackageNotFoundError):
            requirements.append(f"{library}=={importlib.metadata.version(library)}")
    return requirements


def _has_image(options: dict[str, Any], on_dataflow: bool) -> bool:
    """Whether Beam's options name an image, or another environment, that the user has prepared for the workers."""
    return bool(options["sdk_container_image"] or (options["environment_config"] and not on_dataflow))


def needs_wheel(options: dict[str, Any], on_dataflow: bool) -> bool:
    """Whether a remote runner's workers start from Beam's own image."""
    return not _has_image(options, on_dataflow) and options["environment_type"] in (None, "DOCKER")


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(content: bytes) -> str:
    """A file's hash, as a wheel's RECORD writes it."""
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
