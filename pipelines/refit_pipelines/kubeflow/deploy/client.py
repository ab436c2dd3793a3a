"""Connects to Kubeflow Pipelines, and turns its refusals into messages."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import kfp
import kfp_server_api
import urllib3

from refit_components.compat.kfp import last_content_type
from refit_models.core.errors import InputError

TOKEN, COOKIES, TOKEN_FILE = "REFIT_KFP_TOKEN", "REFIT_KFP_COOKIES", "KF_PIPELINES_SA_TOKEN_PATH"
_HOW_TO_SIGN_IN = f"Set {TOKEN} to a bearer token, {TOKEN_FILE} to a file that holds one, or {COOKIES} to a session."


class _Client(kfp.Client):
    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """The stock client waits 25 s on a refused token and then hides the reason. The next request will tell."""
        try:
            return super().get_kfp_healthz(sleep_duration)
        except TimeoutError:
            return kfp_server_api.V2beta1GetHealthzResponse()


@contextlib.contextmanager
def connected(host: str, namespace: str | None, ca_file: str | None) -> Iterator[Any]:
    """A `kfp.Client`. It also reads its own context file and variables, such as those for Google's IAP."""
    if not host.startswith(("http://", "https://")):
        raise InputError(f"--host {host}: give a URL, such as https://kubeflow.example.com/pipeline.")
    token_file = os.environ.get(TOKEN_FILE)
    if token_file and not os.access(token_file, os.R_OK):
        raise InputError(f"Cannot read {token_file}, which {TOKEN_FILE} names.")
    try:
        client = _Client(
            host=host,
            existing_token=os.environ.get(TOKEN, "").strip(),
            cookies=os.environ.get(COOKIES),
            credentials=kfp.client.ServiceAccountTokenVolumeCredentials() if token_file else None,
            ssl_ca_cert=ca_file,
        )
        # The client reads any page as an empty list.
        client.list_experiments(page_size=1, namespace=namespace)
        if "json" not in last_content_type(client):
            raise InputError(f"{host} answers with a page, perhaps to sign in, and not as an API. {_HOW_TO_SIGN_IN}")
        yield client
    except urllib3.exceptions.MaxRetryError as error:
        raise InputError(f"Cannot reach {host}: {error.reason}. Check --host, and --ca-file for TLS.") from None
    except kfp_server_api.ApiException as error:
        said = f"{host} answered {error.status} {error.reason}{_detail(error.body)}."
        if error.status in (401, 403):
            raise InputError(f"{said} {_HOW_TO_SIGN_IN} Check kubeflow.namespace too.") from None
        if error.status == 404:
            raise InputError(f"{said} It needs Kubeflow Pipelines 2; a full Kubeflow has it at /pipeline.") from None
        raise (InputError if 400 <= error.status < 500 else RuntimeError)(said) from None


def _detail(body: str | bytes | None) -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        reply = json.loads(body or "")
        return f": {reply['message'] if 'message' in reply else reply['error_message']}".rstrip(".")
    return ""


def named(name: str, field: str, list_page: Callable[..., Any], **scope: Any) -> list[Any]:
    """The items with this name, from every page of a listing. `field` is the reply's list."""
    found, token = [], ""
    while True:
        page = list_page(page_token=token, page_size=100, **scope)
        found += [item for item in getattr(page, field) or () if item.display_name == name]
        if not (token := page.next_page_token):
            return found
