"""A fake of the parts of the Kubeflow Pipelines REST API that scheduling uses."""

import email
import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

# The list key and the ID key of each resource, by the last segment of its path.
RESOURCE_KEYS = {
    "pipelines": ("pipelines", "pipeline_id"),
    "versions": ("pipeline_versions", "pipeline_version_id"),
    "experiments": ("experiments", "experiment_id"),
    "recurringruns": ("recurringRuns", "recurring_run_id"),
}


class FakeKubeflow(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.resources = {kind: [] for kind in RESOURCE_KEYS}
        self.write_count, self.multi_user, self.token, self.failing_request = 0, False, None, None

    def build_response(self, method, path_parts, query, body):
        kind = path_parts[-1]
        if kind == "healthz":
            return {"multi_user": self.multi_user}
        if method == "GET":
            return self.list_resources(kind, query)
        self.write_count += 1
        if method == "DELETE":
            runs = self.resources["recurringruns"]
            runs[:] = [resource for resource in runs if resource["recurring_run_id"] != kind]
            return {}
        if kind == "upload_version":
            kind, body = "versions", query | {"pipeline_id": query["pipelineid"], "text": body}
        if kind == "recurringruns":
            body["status"] = f"{body.pop('mode')}D"
        _, id_key = RESOURCE_KEYS[kind]
        self.resources[kind].append(body | {id_key: str(uuid.uuid4())})
        return self.resources[kind][-1]

    def list_resources(self, kind, query):
        [predicate] = json.loads(query["filter"])["predicates"]
        matches = [
            resource
            for resource in self.resources[kind]
            if resource[predicate["key"]] == predicate["stringValue"]
            and resource.get("namespace") == query.get("namespace")
        ]
        list_key, _ = RESOURCE_KEYS[kind]
        return {list_key: matches} if matches else {}


class Handler(BaseHTTPRequestHandler):
    def dispatch_request(self):
        url, body, server = urlsplit(self.path), self.read_body(), self.server
        path_parts = url.path.split("/")
        if server.token and self.headers["authorization"] != f"Bearer {server.token}":
            self.send_json(401, {"message": "no identity"})
        elif server.failing_request == (self.command, path_parts[-1]):
            self.send_json(500, {"message": "the database is down"})
        else:
            self.send_json(
                200,
                server.build_response(self.command, path_parts, dict(parse_qsl(url.query)), body),
            )

    do_GET = do_POST = do_DELETE = dispatch_request

    def read_body(self):
        data = self.rfile.read(int(self.headers["content-length"] or 0))
        if self.headers.get_content_maintype() != "multipart":
            return json.loads(data or "{}")
        header = f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode()
        return email.message_from_bytes(header + data).get_payload(0).get_payload()

    def send_json(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_kubeflow():
    with FakeKubeflow() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
