"""What the client of Kubeflow Pipelines keeps to itself."""

from typing import Any


def last_content_type(client: Any) -> str:
    """Of the reply to a `kfp.Client`'s last call about experiments."""
    return str(client._experiment_api.api_client.last_response.getheader("Content-Type", ""))
