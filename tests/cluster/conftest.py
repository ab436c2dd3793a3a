"""What the tests of `make test-cluster` share: a network, and on it an S3 server and Kubernetes."""

import contextlib
import json
import os
from types import SimpleNamespace

import pytest
import s3fs

from tests.cluster.cluster import Namespace, start_node
from tests.cluster.containers import NODE_IMAGE, Network, wait_for

KEYS = {"AWS_ACCESS_KEY_ID": "refit-test", "AWS_SECRET_ACCESS_KEY": "not-a-real-secret"}
_SEAWEEDFS = """printf %s "$0" > /tmp/s3.json
exec weed server -dir=/data -ip=127.0.0.1 -ip.bind=0.0.0.0 -master.peers=none -master.telemetry=false \
    -master.volumeSizeLimitMB=256 -volume.max=64 -volume.minFreeSpace=1MiB -s3 -s3.config=/tmp/s3.json"""


@pytest.fixture(scope="session")
def network():
    with contextlib.closing(Network()) as opened:
        yield opened


@contextlib.contextmanager
def s3_server(network):
    key, secret = KEYS.values()
    identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    config = json.dumps({"identities": [identity]})
    server = network.start("s3", "sh", "-ec", _SEAWEEDFS, config, image=NODE_IMAGE, options=["--volume=/data"])
    settings = {
        "AWS_ENDPOINT_URL": f"http://{server.address}:8333",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        ours = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull, "no_proxy": server.address}
        for name, value in (settings | KEYS | ours).items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        files = s3fs.S3FileSystem(use_listings_cache=False)

        def is_writable():
            with contextlib.suppress(Exception):
                files.makedirs("refit", exist_ok=True)
                files.pipe_file("refit/ready", b"yes")
                return True

        wait_for(is_writable, "SeaweedFS", 120)
        yield SimpleNamespace(url="s3://refit", files=files, settings=settings, env=settings | KEYS)


@pytest.fixture(scope="session")
def s3(network):
    """A bucket's `url`, its `files`, and the `env` that leads a container there. This process is led there too."""
    with s3_server(network) as bucket:
        yield bucket


@pytest.fixture(scope="session")
def node(network):
    return start_node(network)


@pytest.fixture(scope="module")
def namespace(node, s3):
    with contextlib.closing(Namespace(node, s3.env | {"NO_GCE_CHECK": "true"})) as opened:
        yield opened
