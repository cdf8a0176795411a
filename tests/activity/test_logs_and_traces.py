"""Logging and tracing are set up once for a whole process, so each test here has its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

LOGGING = """
import logging
from agora_workbench.activity_ui import configure_logging
configure_logging()
configure_logging()
log = logging.getLogger("agora_workbench.test")
log.debug("detail")
log.info("two\\nlines", extra={"session_id": "s1"})
logging.getLogger("httpx2").info("GET /artifacts/secret")
logging.getLogger("fastmcp.server").warning("careful")
try:
    1 / 0
except ZeroDivisionError:
    log.exception("failed")
"""

UNREAD = """
import logging, os
from agora_workbench.activity_ui import configure_logging
unread, pipe = os.pipe()
os.dup2(pipe, 2)
configure_logging()
for _ in range(1000):
    logging.info("x" * 1000)
os.read(unread, 2**20)
logging.info("heard")
print(os.read(unread, 2**20).decode())
"""

TRACING = """
import asyncio, json, sys
from pathlib import Path
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tests.support.servers import serve

exporter, provider, folder = InMemorySpanExporter(), TracerProvider(), Path(sys.argv[1])
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
(folder / "arithmetic.py").write_text("def double(x: int) -> int:\\n    'Twice.'\\n    return 2 * x")

async def main():
    async with serve(folder, tools=[str(folder / "arithmetic.py")]) as agent:
        await agent.run("double(1)")
        await agent.run("1 / 0")

asyncio.run(main())
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


def python(program, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LOG_", "OTEL_"))}
    command, root = [sys.executable, "-c", program, *arguments], Path(__file__).parents[2]
    return subprocess.run(command, env=environment | variables, cwd=root, capture_output=True, text=True)


def test_logs_are_one_json_object_a_line_on_standard_error():
    done = python(LOGGING)
    info, warning, error = map(json.loads, done.stderr.splitlines())
    assert (info["level"], info["message"], info["session_id"]) == ("INFO", "two\nlines", "s1")
    assert (warning["logger"], done.stdout) == ("fastmcp.server", "")
    assert "ZeroDivisionError" in error["exception"]


@pytest.mark.slow
def test_the_level_and_format_come_from_the_environment():
    lines = python(LOGGING, LOG_LEVEL="debug", LOG_FORMAT="text").stderr.splitlines()
    assert lines[0].endswith("DEBUG   detail") and lines[2] == '    lines session_id="s1"'
    assert "Use one of: DEBUG, INFO" in python(LOGGING, LOG_LEVEL="loud").stderr


def test_a_log_that_nobody_reads_does_not_stop_the_program():
    warning, heard = map(json.loads, python(UNREAD).stdout.strip().splitlines())
    assert "log records were dropped" in warning["message"] and heard["message"] == "heard"


def test_a_program_keeps_the_logging_that_it_set_up():
    done = python("import logging; logging.basicConfig(format='mine %(message)s')" + LOGGING, LOG_LEVEL="DEBUG")
    assert done.stderr.startswith("mine detail\n")


@pytest.mark.slow
def test_runs_and_tools_are_spans_beneath_their_own_call(tmp_path):
    done = python(TRACING, tmp_path)
    assert done.returncode == 0, done.stderr
    spans = json.loads(done.stdout)
    by_id = {span["context"]["span_id"]: span for span in spans}
    (tool,) = [span for span in spans if span["name"] == "tool double"]
    passed, failed = [span for span in spans if span["name"] == "execute code"]
    assert by_id[tool["parent_id"]] is passed and passed["parent_id"] != failed["parent_id"]
    assert {by_id[run["parent_id"]]["name"] for run in (passed, failed)} == {"tools/call execute_test_code"}
    assert (passed["status"]["status_code"], failed["status"]["status_code"]) == ("UNSET", "ERROR")
    assert failed["attributes"]["agora.error_type"] == "exception"
