"""A real S3-compatible server, SeaweedFS, on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest
import s3fs

from tests.programs import program

KEY, SECRET, BUCKET = "refit-test", "not-a-real-secret", "refit"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def _seaweedfs(folder):
    """Yields the server's process and its S3 port."""
    weed = program("weed", remedy="install seaweedfs from conda-forge to test the registry on S3")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    options = dict(zip(names, _free_ports(len(names)), strict=True)) | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": "1MiB",
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            yield server, options["s3.port"]
        finally:
            server.kill()


def _wait_until_writable(server, log):
    deadline = time.monotonic() + 120
    system = s3fs.S3FileSystem(skip_instance_cache=True)
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(Exception):
            system.makedirs(BUCKET, exist_ok=True)
            system.pipe_file(f"{BUCKET}/ready", b"yes")
            return
        time.sleep(0.2)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")


@pytest.fixture(scope="module")
def bucket():
    """Its URL. Meanwhile the environment leads to this server and to nothing of the user's."""
    # Not under tmp_path: the path of a Unix socket must be short.
    with (
        tempfile.TemporaryDirectory() as folder,
        _seaweedfs(Path(folder)) as (server, port),
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "XDG_CACHE_HOME": os.path.join(folder, "cache"),
            "no_proxy": "127.0.0.1",
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        _wait_until_writable(server, Path(folder, "log"))
        yield f"s3://{BUCKET}"
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def root(bucket):
    return f"{bucket}/{uuid.uuid4().hex}"
