"""Prometheus metrics, under text-embeddings-inference's names so that its dashboards work."""

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector

_DOUBLING = [2**power for power in range(17)]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        # Gauges, since a Counter's name would end in _total.
        self.requests = Gauge("te_request_count", "Requests", registry=registry)
        self.successes = Gauge("te_request_success", "Answered requests", registry=registry)
        self.failures = Gauge("te_request_failure", "Refused requests", ["err"], registry=registry)
        self.seconds = Histogram("te_request_duration", "Seconds to an answer", registry=registry)
        self.queue_size = Gauge("te_queue_size", "Waiting requests", registry=registry)
        self.batch_size, self.batch_tokens = (
            Histogram(f"te_batch_next_{name}", meaning, registry=registry, buckets=_DOUBLING)
            for name, meaning in (("size", "Texts a batch"), ("tokens", "Estimated tokens a batch"))
        )
