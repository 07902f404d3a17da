"""Plays a Dataflow worker: `python run_submitted.py PIPELINE_FILE OPTIONS_JSON`. Prints what it saw, as JSON."""

import json
import sys
from pathlib import Path

from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.worker import sdk_worker_main

if __name__ == "__main__":
    graph = beam_runner_api_pb2.Pipeline.FromString(Path(sys.argv[1]).read_bytes())
    for environment in graph.components.environments.values():
        environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
        environment.ClearField("dependencies")
    # Takes up the job's options as a worker does, and connects to nothing.
    sdk_worker_main.create_harness({"PIPELINE_OPTIONS": sys.argv[2], "CONTROL_API_SERVICE_DESCRIPTOR": ""}, True)
    result = FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
    counters = {}
    for counter in result.metrics().query(MetricsFilter().with_namespace("pipeline"))["counters"]:
        counters[counter.key.metric.name] = counters.get(counter.key.metric.name, 0) + counter.committed
    files = [module.__file__ for name, module in sys.modules.items() if name.partition(".")[0] == "pipeline"]
    print(json.dumps({"counters": counters, "files": files}))
