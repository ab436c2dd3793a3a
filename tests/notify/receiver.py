"""A webhook on loopback, and a reader of Prometheus's text files."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from prometheus_client.parser import text_string_to_metric_families

VARIABLE, TOKEN = "REFIT_TEST_WEBHOOK", "t0ken-that-is-secret"


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook/{TOKEN}"
        self.messages, self.headers = [], []
        self.answers = []
        """HTTP statuses to give before 200. None gives no answer."""
        self.closing = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.headers.append(self.headers)
        self.server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if (status := self.server.answers.pop(0) if self.server.answers else 200) is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        self.send_header("Location", self.server.url)
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiving():
    """Its URL is in the environment variable VARIABLE."""
    with Receiver() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, server.url)
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def gauges(path):
    """By name and the values of the labels, in their alphabetical order, less the job's."""
    return {
        (sample.name, *(value for key, value in sorted(sample.labels.items()) if key != "refit_job")): sample.value
        for family in text_string_to_metric_families(path.read_text())
        for sample in family.samples
    }
