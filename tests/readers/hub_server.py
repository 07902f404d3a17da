"""A stand-in for the Hugging Face Hub on loopback. It serves one dataset, `org/name`, to the real client library."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 3


class HubServer(ThreadingHTTPServer):
    """The dataset's commits and branches, and a log of the downloads."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # files by path, by hash
        self.branches = {}
        self.gate_token = None  # if set, downloads need it
        self.failures = []  # the statuses that the next downloads get
        self.refusals = {}  # by action, such as "tree": the status and headers that its next requests get
        self.serves_ranges = True
        self.after_listing = lambda: None
        self.downloads = []  # the number of bytes in each
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def commit(self, files, branch="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.branches[branch] = commit
        return commit


def _entries(files):
    folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
    entries = [{"type": "directory", "path": path, "oid": "0"} for path in sorted(folders)]
    for path, content in files.items():
        entries.append({"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()})
    return entries


class _Handler(BaseHTTPRequestHandler):
    """Answers the Hub's revision, paths-info, tree and resolve requests. A download is redirected, as to a CDN."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        route = re.fullmatch(r"(?:/api)?/(?:datasets|models)/org/name/([\w-]+)/([^/]+)/?(.*)", url.path)
        if not route:
            return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        action, revision, path = map(unquote, route.groups())
        if self.server.refusals.get(action):
            status, headers = self.server.refusals[action].pop()
            return self.reply(status, headers=headers)
        self.commit = self.server.branches.get(revision, revision)
        if self.commit not in self.server.commits:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        return getattr(self, action.replace("-", "_"))(self.server.commits[self.commit], path)

    do_POST = do_GET

    def revision(self, files, path):
        self.reply(200, {"id": "org/name", "sha": self.commit})

    def paths_info(self, files, path):
        self.reply(200, [entry for entry in _entries(files) if entry["path"] in self.form["paths"]])

    def tree(self, files, path):
        folder = f"{path}/" if path else ""
        recursive = self.query["recursive"][0].lower()
        entries = [entry for entry in _entries(files) if entry["path"].startswith(folder)]
        entries = [entry for entry in entries if recursive == "true" or "/" not in entry["path"][len(folder) :]]
        if not entries:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        start = int(self.query.get("cursor", [0])[0])
        next_page = f"{self.server.url}{urlsplit(self.path).path}?recursive={recursive}&cursor={start + PAGE_SIZE}"
        headers = {"Link": f'<{next_page}>; rel="next"'} if start + PAGE_SIZE < len(entries) else {}
        self.server.after_listing()
        return self.reply(200, entries[start : start + PAGE_SIZE], headers)

    def resolve(self, files, path):
        if self.server.gate_token and self.headers["Authorization"] != f"Bearer {self.server.gate_token}":
            return self.reply(403, headers={"X-Error-Code": "GatedRepo"})
        return self.reply(302, headers={"Location": self.path.replace("/resolve/", "/cdn/") + "?Signature=secret"})

    def cdn(self, files, path):
        if self.server.failures:
            return self.reply(self.server.failures.pop())
        if not self.server.serves_ranges:
            return self.reply(200, files[path])
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        self.server.downloads.append(last + 1 - first)
        return self.reply(206, files[path][first : last + 1])

    def reply(self, status, body=b"", headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
