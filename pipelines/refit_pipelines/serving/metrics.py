"""What `/metrics` shows."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"refit_serve_{name}", about, labels, registry=registry)

        self.version = Gauge("refit_serve_version", "The version in service.", registry=registry)
        self.load_failures = counter("load_failures", "Attempts to follow the registry that failed.")
        self.requests = counter("requests", "Requests for predictions.", "route", "status")
        self.seconds = Histogram(
            "refit_serve_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_SECONDS
        )
        self.rows = counter("rows", "Rows that /predict answered.")
        self.gaps = counter("gaps", "Rows without a value.", "column")
        self.unseen = counter("unseen", "Categories and ids that training never saw.", "column")
        self.drift = Gauge(
            "refit_serve_drift", "Distance of recent rows from the training data.", ["column"], registry=registry
        )
        self.unlogged = counter("unlogged_rows", "Rows that the request log could not write.")
