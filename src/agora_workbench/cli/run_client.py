"""The client behind `agora-workbench run`."""

import argparse
import asyncio
import base64
import itertools
import json
import mimetypes
import os
import re
import signal
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, BinaryIO

import httpx2
from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport
from mcp import MCPError
from mcp_types import ImageContent, TextContent

from ..code_execution.sessions.notices import FILES_SAVED
from ..errors import ConfigError, WorkbenchError
from ..http_clients import client_factory, mcp_url

_JOB_WAIT_S = 20
_CONNECT_S = 30


async def run_remotely(args: argparse.Namespace, code: str) -> bool:
    url = mcp_url(args.url if "://" in args.url else f"http://{args.url}", "--url")
    token = args.token or os.environ.get("AGORA_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    if args.session:
        headers["Agora-Session"] = args.session
    await _require_server(url, headers)
    try:
        async with Client(
            StreamableHttpTransport(url, headers=headers, httpx_client_factory=client_factory(url))
        ) as client:
            reply = await _execute(client, args, code)
    except* (MCPError, httpx2.HTTPError, RuntimeError) as failures:
        raise WorkbenchError(f"The call to {url} failed: {failures.exceptions[0]}") from None
    for file in reply.get("artifacts") or []:
        print(f"{file['name']} is among the outputs of session {reply['session_id']}", file=sys.stderr)
    return bool(reply.get("success"))


async def run_locally(args: argparse.Namespace, code: str) -> bool:
    """On a server that lives for this run, and leaves the sessions of a running `serve` alone."""
    from ..auth import AuthSettings
    from ..auth.caller import LOCAL_CALLER
    from .workbench_file import load_server

    # Stopping by either signal removes the temporary state.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, signal.raise_signal, signal.SIGINT)
    async with AsyncExitStack() as stack:
        state_dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agora-run-")))
        # Kernels under another uid must be able to pass through it.
        state_dir.chmod(0o711)
        server = load_server(args, state_dir=state_dir, auth=AuthSettings())
        client = await stack.enter_async_context(Client(server.mcp))
        await server.ready()
        reply = await _execute(client, args, code)
        # The session ends with this command, so its files are brought out first.
        for session in server._core.sessions.of(LOCAL_CALLER.identity).list():
            for file in await server._core.host.list_files(session.place, "outputs"):
                with _new_file(args.output_dir / file.name) as copy:
                    async for chunk in server._core.host.read_file(session.place, "outputs", file.name):
                        copy.write(chunk)
    return bool(reply.get("success"))


async def _require_server(url: str, headers: dict[str, str]) -> None:
    """The client reports these common failures without their status or cause."""
    try:
        async with client_factory(url)(headers=headers, timeout=_CONNECT_S) as http:
            status = (await http.post(url, json={})).status_code
    except (httpx2.TransportError, UnicodeError) as error:
        reason = str(error) or type(error).__name__
        raise WorkbenchError(f"Cannot reach {url} ({reason}). Is `agora-workbench serve` running there?") from None
    if status in (401, 403):
        raise WorkbenchError(f"{url} refused access ({status}). Give a valid token with --token or AGORA_TOKEN.")
    if status in (404, 405, 501):
        raise WorkbenchError(f"{url} is not an MCP endpoint ({status}). Use the URL that `serve` printed.")


async def _execute(client: Client[Any], args: argparse.Namespace, code: str) -> dict[str, Any]:
    arguments = {"code": code} if args.timeout is None else {"code": code, "timeout": args.timeout}
    reply, figures = await _call(client, await _execute_tool(client, args.name), arguments)
    poll_tool = reply.get("poll_tool")
    while poll_tool and reply.get("status") in ("queued", "running"):
        reply, figures = await _call(client, poll_tool, {"job_id": reply["job_id"], "wait": _JOB_WAIT_S})
    for text, stream in ((reply.get("stdout"), sys.stdout), (reply.get("stderr"), sys.stderr)):
        if text:
            print(text.removesuffix("\n"), file=stream, flush=True)
    traceback = (reply.get("stderr") or "").rstrip()
    if reply.get("error") and reply["error"] not in traceback:
        # The sandbox's advice follows the exception, which the traceback has just shown.
        print(reply["error"].removeprefix(traceback.rpartition("\n")[2] + " "), file=sys.stderr)
    # This command lists the saved files itself.
    if note := (reply.get("note") or "").replace(FILES_SAVED, "").strip():
        print(note, file=sys.stderr)
    for figure in figures:
        with _new_file(args.output_dir / f"figure{mimetypes.guess_extension(figure.mime_type) or ''}") as file:
            file.write(base64.b64decode(figure.data))
    return reply


async def _execute_tool(client: Client[Any], name: str | None) -> str:
    tools = [tool for tool in await client.list_tools() if "code" in tool.input_schema.get("properties", {})]
    # A subclass of the server can give its tool any name.
    usual = [tool.name for tool in tools if re.fullmatch(r"execute_(.+_)?code", tool.name)]
    names = usual or [tool.name for tool in tools if "inputs" not in tool.input_schema["properties"]]
    chosen = [tool for tool in names if name is None or tool in (name, f"execute_{name}_code")]
    if len(chosen) == 1:
        return chosen[0]
    if not names:
        raise WorkbenchError("That server has no tool that runs code.")
    raise ConfigError(f"That server offers {', '.join(names)}. Choose one with --name.")


async def _call(client: Client[Any], tool: str, arguments: dict[str, Any]) -> tuple[dict[str, Any], list[ImageContent]]:
    result = await client.call_tool_mcp(tool, arguments)
    text = next((block.text for block in result.content if isinstance(block, TextContent)), "")
    try:
        reply = json.loads(text)
    except ValueError:
        reply = None
    if result.is_error or not isinstance(reply, dict):
        raise WorkbenchError(text or f"{tool} gave an empty reply.")
    return reply, [block for block in result.content if isinstance(block, ImageContent)]


def _new_file(wanted: Path) -> BinaryIO:
    """Open `wanted`, or a numbered name like it if that is taken, and say where it is."""
    numbers = itertools.count(2)
    path = wanted
    try:
        wanted.parent.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(path):
            path = wanted.with_stem(f"{wanted.stem}-{next(numbers)}")
        file = path.open("xb")
    except OSError as error:
        raise WorkbenchError(f"Cannot save {path}: {error.strerror}. Choose a folder with --output-dir.") from None
    print(f"Saved {path}", file=sys.stderr)
    return file
