"""The little of Dataflow's REST interface that Beam's DataflowRunner calls, on loopback."""

import http.server
import json
from urllib.parse import urlparse

from tests.emulators import LoopbackServer

JOB_ID = "2030-01-01_00_00_00-1"


def _number(text):
    """Beam sends whole numbers as 0.0, which its own workers cannot parse: the service must hand them on as 0."""
    return int(float(text)) if float(text).is_integer() else float(text)


class Dataflow:
    """Keeps the jobs that it is given. A job's state is what `run(job)` returns; `errors` are its messages."""

    def __init__(self):
        self.jobs, self.errors, self.polls, self.refusal = [], [], 0, None
        self.run = lambda job: "DONE"
        service = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                job = json.loads(self.rfile.read(int(self.headers["Content-Length"])), parse_float=_number)
                if service.refusal:
                    return self.answer({"error": service.refusal}, service.refusal["code"])
                service.jobs.append(job)
                return self.answer({"id": JOB_ID, "name": job["name"], "currentState": "JOB_STATE_PENDING"})

            def do_GET(self):
                if urlparse(self.path).path.endswith("/messages"):
                    usual = {"time": "2030-01-01T00:00:00Z", "messageImportance": "JOB_MESSAGE_ERROR"}
                    return self.answer({"jobMessages": [usual | {"messageText": text} for text in service.errors]})
                service.polls += 1
                return self.answer({"id": JOB_ID, "currentState": f"JOB_STATE_{service.run(service.jobs[-1])}"})

            def answer(self, content, status=200):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

            def log_message(self, *_):
                pass

        self.server = LoopbackServer(Handler)
        self.flags = cloud_flags(self.server.server_port)


def cloud_flags(port):
    # The word localhost makes Beam speak plain HTTP.
    return ["--project=my-project", "--region=us-central1", "--no_auth", f"--dataflow_endpoint=http://localhost:{port}"]


def flex_template_flags(bucket):
    """What the launcher adds to a template's own parameters. Such a run calls no Dataflow service."""
    return [
        "--runner=DataflowRunner",
        *cloud_flags(urlparse(bucket.endpoint).port),
        "--job_name=from-template",
        f"--template_location={bucket.url}/launch/job_object",
        f"--staging_location={bucket.url}/staging",
        f"--temp_location={bucket.url}/tmp",
        "--service_account_email=worker@my-project.example",
        '--labels={"team":"data"}',
        "--max_num_workers=4",
    ]
