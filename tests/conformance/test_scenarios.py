"""The official MCP conformance suite, in both eras.

The scenarios left out are for optional features that we do not offer: completion, sampling, elicitation, log messages,
resource subscriptions, resumable streams and the extensions. A code server also leaves out json-schema-2020-12, which
wants `$defs` kept: it inlines each `$ref`, for clients that cannot follow one.
"""

import json
import re

import anyio
import pytest

from tests.support.services import npm_install

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

VERSION = "0.2.0-alpha.12"
BOTH_ERAS = """
    dns-rebinding-protection server-sse-multiple-streams json-schema-2020-12
    tools-list tools-call-simple-text tools-call-image tools-call-audio tools-call-embedded-resource
    tools-call-mixed-content tools-call-error tools-call-with-progress
    resources-list resources-read-text resources-read-binary resources-templates-read
    prompts-list prompts-get-simple prompts-get-with-args prompts-get-embedded-resource prompts-get-with-image
"""
SCENARIOS = {
    "2025-11-25": f"{BOTH_ERAS} server-initialize server-session-lifecycle ping logging-set-level",
    "2026-07-28": f"""{BOTH_ERAS} server-stateless caching sep-2164-resource-not-found
        http-header-validation http-custom-header-server-validation""",
}
LEFT_OUT = {"server": {"json-schema-2020-12"}, "router": set()}
# Two checks of server-stateless call a tool that needs sampling.
NOT_APPLICABLE = {"sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"}


@pytest.mark.parametrize("era", SCENARIOS)
@pytest.mark.parametrize("target", ["server", "router"])
async def test_the_scenarios_that_apply_pass(node, urls, target, era, tmp_path):
    folder = npm_install(f"mcp-conformance-{VERSION}", f"@modelcontextprotocol/conformance@{VERSION}")
    options = ["--url", urls[target], "--spec-version", era, "--suite", "all", "--output-dir", tmp_path]
    done = await anyio.run_process([node, folder / "node_modules/.bin/conformance", "server", *options], check=False)
    results = {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(file.read_text())
        for file in tmp_path.glob("*/checks.json")
    }
    scenarios = set(SCENARIOS[era].split()) - LEFT_OUT[target]
    assert results.keys() >= scenarios, done.stderr.decode()
    failures = {
        check["id"]: check.get("errorMessage")
        for scenario in scenarios
        for check in results[scenario]
        if check["status"] == "FAILURE" and check["id"] not in NOT_APPLICABLE
    }
    assert failures == {}
    assert all(any(check["status"] == "SUCCESS" for check in results[scenario]) for scenario in scenarios)
    for scenario in LEFT_OUT[target]:
        assert any(check["status"] == "FAILURE" for check in results[scenario]), f"{scenario} need not be left out"
