"""Adds spans for executions and domain tools beneath the `tools/call` spans that FastMCP makes."""

from collections.abc import Mapping
from typing import Any

from opentelemetry import trace

from .events import RUN_ENDS, Event, number, tool_calls_of

_ATTRIBUTES = ("server", "session_id", "job_id", "batch_id", "error_type", "state", "queued_ms")


def trace_event(event: Event) -> None:
    """Record a finished run, and the tools that it called. Does nothing unless an SDK is tracing this call."""
    if event.get("type") not in RUN_ENDS:
        return
    context = trace.get_current_span().get_span_context()
    if not context.trace_flags.sampled:
        return
    event["trace_id"] = trace.format_trace_id(context.trace_id)
    tracer = trace.get_tracer("agora_workbench")
    ended = number(event["timestamp"])
    started = ended - number(event.get("duration_ms")) / 1000
    attributes = {f"agora.{name}": event[name] for name in _ATTRIBUTES if event.get(name) is not None}
    run = tracer.start_span("execute code", start_time=_nanoseconds(started), attributes=attributes)
    for call in tool_calls_of(event):
        called = number(call.get("timestamp")) or started
        span = tracer.start_span(
            f"tool {call.get('tool_name')}", trace.set_span_in_context(run), start_time=_nanoseconds(called)
        )
        _end(span, call, called + number(call.get("duration_ms")) / 1000)
    _end(run, event, ended)


def _end(span: trace.Span, record: Mapping[str, Any], ended: float) -> None:
    if record.get("success") is False:
        span.set_status(trace.StatusCode.ERROR, record.get("error_type"))
    span.end(_nanoseconds(ended))


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
