"""The part of KFP's v2beta1 REST API that deploying needs, on loopback. Pages hold two items."""

import contextlib
import email
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import yaml

TOKEN = "let-me-in"
_IDS = {
    "experiments": "experiment_id",
    "pipelines": "pipeline_id",
    "pipeline_versions": "pipeline_version_id",
    "recurringRuns": "recurring_run_id",
    "runs": "run_id",
}


class Refusal(Exception):
    pass


class Kubeflow:
    def __init__(self):
        self.tables = {table: [] for table in _IDS}
        self.writes, self.url = [], None
        self.version = "2.16.0"
        self.refuses_schedules = self.shows_login_page = False

    def add(self, table, name, **fields):
        scope = {key: fields.get(key) for key in ("namespace", "pipeline_id")}
        if table not in ("runs", "recurringRuns") and self.find(table, display_name=name, **scope):
            raise Refusal(409, f"{name} already exists")
        self.tables[table].append(item := {_IDS[table]: str(uuid.uuid4()), "display_name": name, **fields})
        return item

    def find(self, table, **wanted):
        rows = self.tables[table]
        return [item for item in rows if all(item.get(key) == value for key, value in wanted.items() if value)]

    def page(self, table, query, **scope):
        for predicate in json.loads(query.get("filter", "{}")).get("predicates", ()):
            scope[predicate["key"]] = predicate["stringValue"]
        items, start = self.find(table, **scope), int(query.get("page_token", 0))
        reply = {table: items[start : start + 2], "next_page_token": str(start + 2) * (start + 2 < len(items))}
        return {key: value for key, value in reply.items() if value}  # protobuf's JSON omits what is empty

    def answer(self, method, path, query, body):
        namespace = query.get("namespace")
        match [method, *re.split("[/:]", path.removeprefix("/apis/v2beta1/"))]:
            case ["GET", "healthz"]:
                # The UI's host has the first key and the API's own the second. The tests' versions try both.
                return {"multi_user": False, "apiServerTagName" if self.version >= "2.2" else "tag_name": self.version}
            case ["GET", "experiments" | "pipelines" as table]:
                return self.page(table, query, namespace=namespace)
            case ["GET", "pipelines", pipeline, "versions"]:
                return self.page("pipeline_versions", query, pipeline_id=pipeline)
            case ["GET", "recurringruns"]:
                return self.page("recurringRuns", query, experiment_id=query.get("experiment_id"))
            case ["POST", "experiments" | "runs" as table]:
                return self.add(table, body.pop("display_name"), **body)
            case ["POST", "pipelines", "upload"]:
                pipeline = self.add("pipelines", query["name"], namespace=namespace)
                self.add("pipeline_versions", query["name"], pipeline_id=pipeline["pipeline_id"], pipeline_spec=body)
                return pipeline
            case ["POST", "pipelines", "upload_version"]:
                return self.add("pipeline_versions", query["name"], pipeline_id=query["pipelineid"], pipeline_spec=body)
            case ["POST", "recurringruns"]:
                if self.refuses_schedules or not self.find("pipeline_versions", **body["pipeline_version_reference"]):
                    raise Refusal(400, "Failed to create a recurring run")
                filled = {"service_account": "pipeline-runner", "status": body["mode"] + "D"} | body
                return self.add("recurringRuns", filled.pop("display_name"), **filled)
            case ["POST", "recurringruns", run, "enable" | "disable" as verb]:
                self.find("recurringRuns", recurring_run_id=run)[0]["status"] = verb.upper() + "D"
                return {}
            case ["DELETE", "recurringruns", run]:
                self.tables["recurringRuns"].remove(*self.find("recurringRuns", recurring_run_id=run))
                return {}
        raise Refusal(404, "Not Found")


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        kubeflow, url = self.server.kubeflow, urlsplit(self.path)
        body = self._body()
        if kubeflow.shows_login_page:
            return self._reply(200, "<html>Sign in</html>", "text/html")
        try:
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                raise Refusal(401, "Unauthenticated: the token has expired")
            status, reply = 200, kubeflow.answer(self.command, url.path, dict(parse_qsl(url.query)), body)
            kubeflow.writes += [url.path] * (self.command != "GET")
        except Refusal as refusal:
            status, reply = refusal.args[0], {"message": refusal.args[1]}
        return self._reply(status, json.dumps(reply), "application/json")

    do_GET = do_POST = do_DELETE = serve

    def _body(self):
        content, kind = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.headers["Content-Type"] or ""
        if not kind.startswith("multipart"):
            return json.loads(content or "{}")
        (part,) = email.message_from_bytes(f"Content-Type: {kind}\n\n".encode() + content).get_payload()
        assert part.get_param("name", header="Content-Disposition") == "uploadfile"
        assert part.get_filename().endswith(".yaml")
        return next(yaml.load_all(part.get_payload(decode=True), yaml.CSafeLoader))

    def _reply(self, status, text, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.kubeflow = Kubeflow()
        server.kubeflow.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server.kubeflow
        finally:
            server.shutdown()
            thread.join()
