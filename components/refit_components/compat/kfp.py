"""What the client of Kubeflow Pipelines keeps to itself."""

import json
from typing import Any


def last_content_type(client: Any) -> str:
    """Of the reply to a `kfp.Client`'s last call about experiments."""
    return str(client._experiment_api.api_client.last_response.getheader("Content-Type", ""))


def server_tag(client: Any) -> str:
    """The back end's version, which the client's model of the reply drops. Empty if the server does not say."""
    client.get_kfp_healthz()
    return str(json.loads(client._healthz_api.api_client.last_response.data).get("tag_name", ""))
