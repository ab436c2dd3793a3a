"""An emulator of Google Cloud Storage, on loopback."""

import socket
import uuid
from http import HTTPStatus

import fsspec
import gcsfs
import pytest
from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects

BUCKET, FORBIDDEN = "refit", "not-ours"


def _conditional_insert(request, response, storage):
    """The emulator ignores `ifGenerationMatch`. It takes one request at a time, so this check cannot race."""
    if wanted := request.query.get("ifGenerationMatch"):
        name = request.query["name"][0] if "name" in request.query else request.data["meta"]["name"]
        try:
            generation = storage.get_file_obj(request.params["bucket_name"], name)["generation"]
        except NotFound:
            generation = "0"
        if generation != wanted[0]:
            _ = request.data  # the client is still sending
            response.status = HTTPStatus.PRECONDITION_FAILED
            return
    objects.insert(request, response, storage)


def _forbid(request, response, storage):
    _ = request.data
    response.status = HTTPStatus.FORBIDDEN


@pytest.fixture(scope="module")
def bucket():
    """Its URL. Meanwhile gcsfs goes to this server, and looks for no credentials."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    handlers = [(rf".*/b/{FORBIDDEN}(/.*)?", dict.fromkeys((server.GET, server.POST), _forbid))] + [
        (route, {verb: _conditional_insert if one is objects.insert else one for verb, one in by_verb.items()})
        for route, by_verb in server.HANDLERS
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "HANDLERS", handlers)
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
        gcsfs.GCSFileSystem.clear_instance_cache()
        with server.create_server("127.0.0.1", port, in_memory=True, default_bucket=BUCKET):
            yield f"gs://{BUCKET}"
        gcsfs.GCSFileSystem.clear_instance_cache()


@pytest.fixture
def root(bucket, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return f"{bucket}/{uuid.uuid4().hex}"
