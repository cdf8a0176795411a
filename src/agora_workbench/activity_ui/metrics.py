"""Prometheus metrics. Events are tallied in plain dictionaries; the client library is loaded by the first scrape."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from .events import EVENT_TYPES, RUN_ENDS, Event, number, tool_calls_of
from .web import PRIVATE_HEADERS

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
_MAX_LABEL_VALUES = 50

_COUNTERS = {
    "executions": ("Executions that have ended.", "outcome"),
    "session_changes": ("Sessions created, forked, hibernated, woken, closed or expired.", "status"),
    "tool_calls": ("Calls of domain tools, and calls that a connector forwarded.", "outcome"),
    "activity_events": ("Activity events.", "type"),
}
_HISTOGRAMS = {
    "execution": "How long code ran.",
    "queue_wait": "How long code waited for its kernel.",
    "tool_call": "How long a domain tool, or a forwarded call, took.",
}


@dataclass(frozen=True)
class Reading:
    """A value that is read at each scrape: one number, or one for each value of `label`."""

    name: str
    help: str
    value: float | Mapping[str, float]
    label: str = ""
    is_counter: bool = False


@dataclass
class _Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(_BUCKETS) + 1))
    total: float = 0

    def observe(self, milliseconds: object) -> None:
        seconds = number(milliseconds) / 1000
        self.counts[bisect_left(_BUCKETS, seconds)] += 1
        self.total += seconds


class Metrics:
    """One server's metrics. Nothing is global, so several servers can share a process."""

    def __init__(self) -> None:
        self.sources: list[Callable[[], Awaitable[list[Reading]]]] = []
        self._counters: defaultdict[str, Counter[str]] = defaultdict(Counter, executions=Counter(success=0))
        self._histograms = {name: _Histogram() for name in _HISTOGRAMS}
        self._kernel_deaths = 0

    def tally(self, event: Event) -> None:
        kind = str(event.get("type"))
        self._count("activity_events", kind if kind in EVENT_TYPES else "other")
        if kind in RUN_ENDS:
            self._count("executions", "success" if event.get("success") else event.get("error_type") or "exception")
            self._histograms["execution"].observe(event.get("duration_ms"))
            self._histograms["queue_wait"].observe(event.get("queued_ms"))
            # A session reports its own kernel's death; a batch's input has only this event.
            self._kernel_deaths += bool(event.get("batch_id")) and event.get("error_type") == "kernel_died"
            for call in tool_calls_of(event):
                self._tally_tool_call(call)
        elif kind == "tool_called":
            self._tally_tool_call(event)
        elif kind == "session_changed" and event.get("status") == "kernel_died":
            self._kernel_deaths += 1
        elif kind == "session_changed":
            self._count("session_changes", event.get("status"))

    async def serve(self, request: Request) -> Response:
        from prometheus_client import CollectorRegistry, ProcessCollector
        from prometheus_client.exposition import choose_encoder

        readings = [reading for source in self.sources for reading in await source()]
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Snapshot(list(self._families(readings))))  # pyright: ignore[reportArgumentType]
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), 200, PRIVATE_HEADERS | {"Content-Type": content_type})

    def _tally_tool_call(self, call: Mapping[str, Any]) -> None:
        self._count("tool_calls", "failure" if call.get("success") is False else "success")
        self._histograms["tool_call"].observe(call.get("duration_ms"))

    def _count(self, name: str, label: object) -> None:
        counts, label = self._counters[name], str(label)[:40]
        counts[label if label in counts or len(counts) < _MAX_LABEL_VALUES else "other"] += 1

    def _families(self, readings: list[Reading]) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        tallies = [Reading(name, text, self._counters[name], label, True) for name, (text, label) in _COUNTERS.items()]
        deaths = Reading("kernel_deaths", "Kernels that died.", self._kernel_deaths, is_counter=True)
        for reading in (*tallies, deaths, *readings):
            kind = CounterMetricFamily if reading.is_counter else GaugeMetricFamily
            family = kind(f"agora_{reading.name}", reading.help, labels=[reading.label] if reading.label else [])
            if isinstance(reading.value, Mapping):
                for label, value in reading.value.items():
                    family.add_metric([label], value)
            else:
                family.add_metric([], reading.value)
            yield family
        for name, histogram in self._histograms.items():
            buckets = list(zip([*map(str, map(float, _BUCKETS)), "+Inf"], accumulate(histogram.counts), strict=True))
            yield HistogramMetricFamily(f"agora_{name}_seconds", _HISTOGRAMS[name], buckets, histogram.total)


@dataclass(eq=False)
class _Snapshot:
    families: list[Any]

    def collect(self) -> list[Any]:
        return self.families
