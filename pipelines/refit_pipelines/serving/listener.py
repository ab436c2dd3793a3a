"""The socket on which the server listens."""

import contextlib
import socket
from collections.abc import Iterator

from refit_models.core.errors import InputError


@contextlib.contextmanager
def bound(host: str = "127.0.0.1", port: int = 0) -> Iterator[socket.socket]:
    """Takes an address before a model is loaded, so that a wrong one is refused at once. Nobody can connect yet.

    Port 0 is any free one.
    """
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
        except (OSError, TypeError) as error:
            raise InputError(
                f"Cannot listen on {host}, port {port} ({error}); give another --host or --port."
            ) from None
        yield listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
