"""One configured MCP server: its tools as Python functions, and calls to them."""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import anyio
import httpx2

from ...base.session_headers import SESSION_HEADER, made_up_name
from ...base.upstream import (
    Call,
    Channel,
    HttpChannel,
    HttpClient,
    Json,
    NotDeliveredError,
    OutcomeUnknownError,
    RpcError,
    StreamChannel,
    UpstreamError,
    list_all,
)
from ...base.upstream.schemas import (
    MirroredArguments,
    are_a_code_servers,
    described_parameters,
    parameters_of,
    python_name,
    python_names,
    signature_of,
)
from ...discovery.tool_search import ToolInfo
from ...errors import WorkbenchError
from .secrets import Redactor
from .settings import McpServerSettings

logger = logging.getLogger(__name__)

# It travels to the kernel in one frame.
MAX_RESULT_BYTES = 15 * 1024 * 1024
_MAX_DOC_CHARACTERS = 4000
_MAX_ERROR_CHARACTERS = 10_000
_LISTING_S = 30.0
_CHECK_S = 10.0
_LONGEST_PAUSE_S = 30.0
_SILENT = "it is not answering"


class McpClient:
    """`name` is the server's name in the kernel. `on_tools` is called whenever its tools have changed."""

    def __init__(self, name: str, settings: McpServerSettings, home: Path, on_tools: Callable[[], None]) -> None:
        self.name = name
        # By their names in Python.
        self.tools: dict[str, Json] = {}
        self.problem: str | None = "it is still starting"
        self.first_attempt = anyio.Event()
        self._settings = settings
        self._on_tools = on_tools
        self._redactor = Redactor(settings)
        self._trouble = anyio.Event()
        self._channel: Channel
        if settings.command:
            folder = home / (settings.cwd or Path()).expanduser()
            self._channel = StreamChannel.to_program(settings.command, settings.args, settings.env, folder)
        elif settings.uses_sse:
            self._channel = StreamChannel.to_sse(settings.url or "", settings.headers)
        else:
            url = httpx2.URL(settings.url or "")
            self._channel = HttpChannel(HttpClient(url, settings.headers), url)

    async def run(self) -> None:
        """Connect, and connect again after each failure, until cancelled."""
        async with self._channel.running():
            pause = 1.0
            while True:
                self._trouble = anyio.Event()
                try:
                    await self.refresh()
                except WorkbenchError as error:
                    if pause == 1.0:
                        logger.warning("%s", error)
                except Exception:  # Nothing that another server sends may end this one.
                    logger.exception("The tools of the MCP server %r cannot be used.", self.name)
                    self.problem = "its tools cannot be used"
                self.first_attempt.set()
                if self.problem:
                    await anyio.sleep(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE_S)
                else:
                    pause = 1.0
                    await self._trouble.wait()

    async def refresh(self) -> None:
        """List its tools again. Raises `WorkbenchError`."""
        try:
            with anyio.fail_after(_CHECK_S if self.tools else _LISTING_S):
                await self._channel.check(Call())
                listed = await list_all(self._channel, "tools/list", "tools", Call())
        except TimeoutError:
            if isinstance(self._channel, StreamChannel):
                self._channel.restart_if_idle()
            raise self._unavailable(_SILENT) from None
        except UpstreamError as error:
            raise self._unavailable(str(error)) from None
        self.problem = None
        by_name = {tool["name"]: tool for tool in self._redactor.clean(listed) if isinstance(tool.get("name"), str)}
        tools = {function: by_name[name] for name, function in python_names(by_name).items()}
        if tools != self.tools:
            self.tools = tools
            self._on_tools()

    async def call(self, function: str, arguments: Json, session_id: str) -> Json:
        """`value` or `content`, for the kernel to return. Raises `WorkbenchError`."""
        if (tool := self.tools.get(function)) is None:
            raise WorkbenchError(f"{self.name} no longer has the tool {function[:200]!r}.")
        label = f"{self.name}.{function}"
        headers = MirroredArguments(tool.get("inputSchema")).headers(arguments)
        if are_a_code_servers([tool]):  # It takes all our sessions for one user, who would have one default session.
            headers[SESSION_HEADER] = made_up_name("connection", session_id)
        params = {"name": tool["name"], "arguments": arguments}
        if self.problem == _SILENT:
            await self._require_an_answer()
        try:
            with anyio.fail_after(self._settings.timeout):
                result = await self._channel.request("tools/call", params, Call(headers, session_id))
        except (TimeoutError, OutcomeUnknownError) as error:
            self._trouble.set()
            reason = str(error) or f"no answer within {self._settings.timeout:g} s"
            raise self._error(f"{label} failed: {reason}. It may have run, and was not sent again.") from None
        except RpcError as error:
            raise self._error(f"{label} failed: {error}") from None
        except NotDeliveredError as error:
            self._trouble.set()
            raise self._unavailable(str(error)) from None
        except UpstreamError as error:
            self._trouble.set()
            raise self._error(f"{label} was not run: {error}.") from None
        except anyio.get_cancelled_exc_class():
            self._trouble.set()  # The cell may have timed out because the server hangs.
            raise
        self.problem = None
        return self._returned(label, tool, result)

    async def _require_an_answer(self) -> None:
        """Calls to a server that hangs would each wait their whole limit, and keep a program from being restarted."""
        try:
            with anyio.fail_after(_CHECK_S):
                await self._channel.check(Call())
        except (TimeoutError, UpstreamError) as error:
            raise self._unavailable(str(error) or _SILENT) from None

    async def release(self, session_id: str) -> None:
        await self._channel.release(session_id)

    def functions(self) -> list[Json]:
        """What the kernel needs to define each function."""
        functions: list[Json] = []
        for name, tool in self.tools.items():
            schema = tool["inputSchema"] if isinstance(tool.get("inputSchema"), dict) else {}
            parameters = parameters_of(schema)
            described = "".join(f"\n    {p.name}: {p.description}" for p in parameters if p.description)
            doc = f"{tool.get('description') or ''}".strip() + (f"\n\nArgs:{described}" if described else "")
            is_open = schema.get("additionalProperties", "properties" not in schema) is not False
            functions.append(
                {
                    "name": name,
                    "doc": doc[:_MAX_DOC_CHARACTERS],
                    "parameters": [{**asdict(parameter), "description": ""} for parameter in parameters],
                    "takes_more": python_name("more", [p.name for p in parameters]) if is_open else None,
                }
            )
        return functions

    def tool_infos(self, server_name: str) -> list[ToolInfo]:
        return [
            ToolInfo(
                name=f"{self.name}.{name}",
                description=str(tool.get("description") or ""),
                server_name=server_name,
                signature=signature_of(f"{self.name}.{name}", tool.get("inputSchema"), in_python=True),
                parameters=described_parameters(tool.get("inputSchema")),
            )
            for name, tool in self.tools.items()
        ]

    def _returned(self, label: str, tool: Json, result: Json) -> Json:
        content = result["content"] if isinstance(result.get("content"), list) else []
        blocks = [block for block in content if isinstance(block, dict)]
        structured = result.get("structuredContent")
        if result.get("resultType") == "input_required":
            raise WorkbenchError(f"{label} asked for a person's input, which code cannot give.")
        if result.get("isError"):
            text = "\n".join(str(block["text"]) for block in blocks if "text" in block)
            raise self._error(f"{label} failed: {text or json.dumps(structured or 'it gave no reason')}")
        returned: Json = {"content": blocks}
        if structured is not None and all(block.get("type") == "text" for block in blocks):
            returned = {"value": structured["result"] if _is_wrapped(structured, tool) else structured}
        if (size := len(json.dumps(returned, separators=(",", ":")))) > MAX_RESULT_BYTES:
            raise WorkbenchError(
                f"{label} ran, but its result of {size / 2**20:.0f} MiB is over the limit of "
                f"{MAX_RESULT_BYTES >> 20} MiB. Ask for less at a time."
            )
        return self._redactor.clean(returned)

    def _unavailable(self, problem: str) -> WorkbenchError:
        self.problem = self._redactor.clean(problem)
        return WorkbenchError(f"The MCP server {self.name!r} is unavailable: {self.problem}. Try again shortly.")

    def _error(self, message: str) -> WorkbenchError:
        return WorkbenchError(self._redactor.clean(message)[:_MAX_ERROR_CHARACTERS])


def _is_wrapped(structured: Any, tool: Json) -> bool:
    """Structured content had to be an object, so servers put any other value under `result`."""
    schema = tool["outputSchema"] if isinstance(tool.get("outputSchema"), dict) else {}
    return (
        isinstance(structured, dict)
        and structured.keys() == {"result"}
        and isinstance(schema.get("properties"), dict)
        and schema["properties"].keys() == {"result"}
    )
