"""What a DoFn takes from the options that a remote runner gives its workers along with the job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from apache_beam.options.value_provider import RuntimeValueProvider

from pipeline import storage
from pipeline.errors import CLUSTER_ADVICE, DATAFLOW_ADVICE, LOCAL_ADVICE, ResourceAdvice, run_failures_explained
from pipeline.storage.flags import CREDENTIAL_FLAGS


@contextmanager
def on_worker(storage_flags: Sequence[str]) -> Iterator[None]:
    """The context of every DoFn: object stores can be reached, and failures get the advice that fits the runner.

    `storage_flags` come from the graph, because some worker pools get no options. Dataflow's graph holds no
    credentials, so those are taken from the options.
    """
    credentials = [f"{flag}={value}" for flag in CREDENTIAL_FLAGS if (value := _option(flag.removeprefix("--")))]
    with run_failures_explained(_advice()), storage.using([*credentials, *storage_flags]):
        yield


def _option(name: str) -> str:
    return str(RuntimeValueProvider.get_value(name, str, ""))


def _advice() -> ResourceAdvice:
    if "dataflow" in _option("runner").lower():
        return DATAFLOW_ADVICE
    return LOCAL_ADVICE if RuntimeValueProvider.runtime_options is None else CLUSTER_ADVICE
