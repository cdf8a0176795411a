"""`CodeExecutionServer` assembles the parts of this package, and offers the hooks that subclasses override."""

import argparse
import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from ..activity_ui import configure_logging
from ..auth import AuthConfig
from ..base import BaseMCPServer
from ..discovery.skills import Skill
from ..discovery.tool_registry import ToolRegistry
from ..discovery.tool_search import ToolSearchBackend
from ..errors import ConfigError, exit_status
from ..paths import state_folder
from .code_execution_models import CodeExecutionResult, ServerConfig
from .core import Core
from .environments import build_environment
from .features.activity import ActivityFeature
from .features.catalog import CatalogFeature
from .features.data import DataFeature
from .features.discovery import DiscoveryFeature
from .features.mcp_servers import McpServersFeature
from .features.notebook import NotebookFeature
from .features.packages import PackagesFeature
from .mcp_tools import batches, execute, sessions
from .mcp_tools.timeouts import state_timeouts
from .sessions import SessionManager


class CodeExecutionServer(BaseMCPServer):
    """An MCP server that runs each caller's Python in a private, lasting, sandboxed kernel.

    Args:
        server_config: The environment, tools, assets and limits.
        tool_registry: Tools described by hand, beside those in `server_config.tools`.
        session_manager: Carries a `SessionConfig`.
        auth_config: Required. `create_noop_auth_config()` gives none, for one user on one machine.
        working_dir: A folder whose contents each session finds, read-only, in its own working folder.
        tool_search_backend: Replaces the backend that `server_config` names.
        publishers: Where the send tool can put files.
        skills: Guides that an agent can search and load.
        states: Descriptions of the states that tools require and produce.
        fetchers: Readers for more kinds of asset source and reference.
        home: The folder that relative paths and the default `catalog.yaml` start from. Default: the program's.

    Raises:
        ValueError: Without `auth_config`, or with two publishers of one name.
    """

    def __init__(
        self,
        server_config: ServerConfig,
        tool_registry: ToolRegistry | None = None,
        session_manager: SessionManager | None = None,
        auth_config: AuthConfig | None = None,
        working_dir: Path | str | None = None,
        tool_search_backend: ToolSearchBackend | None = None,
        publishers: Sequence[Any] | None = None,
        skills: list[Skill] | None = None,
        states: list[Any] | None = None,
        *,
        fetchers: Sequence[Any] | None = None,
        home: Path | None = None,
    ) -> None:
        if auth_config is None:
            raise ConfigError("auth_config is required. For no authentication, pass create_noop_auth_config().")
        state_dir = state_folder(server_config.name, server_config.state_dir)
        super().__init__(
            name=server_config.name,
            mcp_name=f"{server_config.name}-executor",
            instructions=server_config.server_description or server_config.description,
            auth_config=auth_config,
            state_dir=state_dir,
            entra_client_id=server_config.entra_client_id,
            entra_tenant_id=server_config.entra_tenant_id,
        )
        self.server_config = server_config
        self.session_manager = session_manager or SessionManager()
        self.working_dir = Path(working_dir) if working_dir else None
        self._core = core = Core(self, state_dir, Path(home).resolve() if home else _program_folder())
        self.__execute_tool = execute.register(core)
        sessions.register(core)
        self.__batch_tool = batches.register(core)
        self.__state_timeouts()
        discovery = DiscoveryFeature(
            core, tool_registry=tool_registry, tool_search_backend=tool_search_backend, skills=skills, states=states
        )
        self.tool_registry, self.skills, self.states = discovery.tool_registry, discovery.skills, discovery.states
        core.features.append(discovery)
        core.features.append(McpServersFeature(core))
        core.features.append(CatalogFeature(core))
        core.features.append(DataFeature(core, publishers=publishers, fetchers=fetchers))
        core.features.append(PackagesFeature(core))
        core.features.append(NotebookFeature(core))
        core.features.append(ActivityFeature(core))
        self.__execute_tool.description = execute.describe(core)
        self.__running = AsyncExitStack()

    @property
    def max_timeout(self) -> int:
        """That of `server_config`. Assigning it changes the limit for later calls."""
        return self.server_config.max_timeout

    @max_timeout.setter
    def max_timeout(self, seconds: int) -> None:
        self.server_config.max_timeout = seconds
        self.__state_timeouts()

    @property
    def default_timeout(self) -> int:
        """That of `server_config`, and likewise assignable."""
        return self.server_config.default_timeout

    @default_timeout.setter
    def default_timeout(self, seconds: int) -> None:
        self.server_config.default_timeout = seconds
        self.__state_timeouts()

    def get_tool_name(self) -> str:
        """The name of the tool that runs code."""
        return f"execute_{self.server_config.name}_code"

    def validate_code(self, code: str) -> tuple[bool, str | None]:
        """Return `(False, reason)` to refuse code before it runs. It is no security boundary: the sandbox is."""
        return True, None

    def preprocess_code(self, code: str) -> str:
        """Change code before it runs. Lines put in front of it do not shift its line numbers."""
        return code

    def postprocess_result(self, result: CodeExecutionResult) -> CodeExecutionResult:
        """Change a result before it is truncated, recorded and returned."""
        return result

    async def get_python_executable(self) -> Path:
        """The kernel environment's interpreter. The environment is built first if need be."""
        built = await build_environment(self.server_config, extra_requirements=self._core.plan().requirements)
        # This path outlasts a rebuild, but it is not made in a `build_dir` that holds other files.
        usual = self.server_config.get_python_path()
        return usual if usual.parent.resolve() == built.python.parent.resolve() else built.python

    async def warm(self) -> None:
        """Build the environment and fetch the assets, without serving and without starting sidecars."""
        await self._core.host.warm(self._core.plan())

    def main(self, *, default_host: str = "127.0.0.1", default_port: int = 8000) -> None:
        """Run as a program, with the flags `--warm`, `--stdio`, `--host` and `--port`, or `HOST` and `PORT`."""
        parser = argparse.ArgumentParser(description=self.server_config.description.replace("%", "%%"))
        parser.add_argument("--warm", action="store_true", help="build the environment and fetch assets, then exit")
        parser.add_argument("--stdio", action="store_true", help="serve one client on standard input and output")
        parser.add_argument("--host", default=os.environ.get("HOST") or default_host)
        parser.add_argument("--port", type=int, default=os.environ.get("PORT") or default_port)
        args = parser.parse_args()

        def run() -> None:
            configure_logging()
            asyncio.run(
                self.warm() if args.warm else self.run_stdio() if args.stdio else self.run_http(args.host, args.port)
            )

        if status := exit_status(run):
            sys.exit(status)

    def __state_timeouts(self) -> None:
        state_timeouts(self.server_config, self.__execute_tool, self.__batch_tool)

    async def _startup(self) -> None:
        await self.__running.enter_async_context(self._core.running())
        self.__execute_tool.description = execute.describe(self._core)

    async def _shutdown(self) -> None:
        await self.__running.aclose()

    async def _health_payload(self) -> dict[str, Any]:
        return self._core.health()

    async def _catalog_payload(self) -> dict[str, Any]:
        payload = {"server_name": self.server_config.name, "tools": [], "skills": []}
        for feature in self._core.features:
            payload.update(feature.catalog())
        return payload


def _program_folder() -> Path:
    program = getattr(sys.modules.get("__main__"), "__file__", None)
    # A launcher such as pytest or a console script says nothing about where the server's files are.
    if program is None or Path(program).resolve().is_relative_to(Path(sys.prefix).resolve()):
        return Path.cwd()
    return Path(program).resolve().parent
