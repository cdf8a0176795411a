"""The `KernelHost` for this machine."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path
from typing import Any

import psutil

from ..data_access.assets import provision_assets
from ..environments import Environment, build_environment
from ..sidecar import SidecarManager
from . import template_setup
from .files import SessionFiles, file_info
from .interface import (
    Area,
    Cell,
    DiskLimitError,
    FileInfo,
    HostListener,
    KernelError,
    KernelPlan,
    Outcome,
    Place,
)
from .layout import Layout
from .local_kernels import LocalKernels
from .memory import available_share
from .packages import install_layer
from .report import SnapshotReport
from .sandbox import Isolation
from .sandboxes import OpenSandboxes
from .snapshots import SnapshotStore
from .spares import Spares
from .template import Template

logger = logging.getLogger(__name__)

_CHUNK = 2**20
_LOW_MEMORY = 0.1


class LocalKernelHost:
    """Implements `KernelHost`, whose methods are documented there."""

    environment: Environment
    _plan: KernelPlan
    _files: SessionFiles
    _snapshots: SnapshotStore
    _sidecars: SidecarManager
    _isolation: Isolation
    _template: Template
    _sandboxes: OpenSandboxes
    _kernels: LocalKernels
    _spares: Spares

    def __init__(self) -> None:
        self._reports: dict[str, Any] = {}

    async def warm(self, plan: KernelPlan, *, serving: bool = False) -> Path:
        config = plan.config
        self.environment = await build_environment(config, extra_requirements=plan.requirements, warming=not serving)
        if config.assets and (config.auto_provision or not serving):
            await provision_assets(config.assets, plan.asset_dir, fetchers=plan.fetchers)
        return self.environment.prefix

    @contextlib.asynccontextmanager
    async def running(self, plan: KernelPlan, listener: HostListener) -> AsyncIterator[None]:
        config, environment = plan.config, self.environment
        self._plan = plan
        layout = Layout(plan)
        self._files, self._snapshots = layout.files, layout.snapshots
        async with contextlib.AsyncExitStack() as stack:
            assets = [plan.asset_dir / asset.destination for asset in config.assets]
            readable = [*environment.readable, *plan.readable, *filter(Path.exists, assets)]
            outputs = [] if plan.outputs_dir.is_relative_to(plan.state_dir) else [plan.outputs_dir]
            self._isolation = await stack.enter_async_context(
                Isolation.open(
                    config.sandbox,
                    authenticated=plan.authenticated,
                    python=environment.python,
                    readable=[*readable, *([plan.working_dir] if plan.working_dir else [])],
                    hidden=[*plan.hidden, *outputs],
                    state_dir=plan.state_dir,
                    sidecars=[(sidecar.host, sidecar.port) for sidecar in config.sidecars],
                )
            )
            self._sidecars = SidecarManager(
                config.sidecars,
                python=environment.python,
                env=template_setup.activation(plan, environment, os.environ.get("PATH")),
                log_dir=plan.state_dir / "sidecars",
                cwd=plan.home,
            )
            stack.push_async_callback(self._sidecars.stop_all)
            await self._sidecars.start_all()
            allowed = {**self._isolation.template_env(), **self._sidecars.variables}
            self._template = Template(
                environment.python,
                template_setup.template_env(plan, environment, allowed),
                template_setup.template_steps(plan, environment),
                spawn=plan.spawn,
                adopt_orphans=self._isolation.level in ("landlock", "process"),
                on_exit=lambda pid, status: self._kernels.reaped(pid, status),
            )
            self._sandboxes = OpenSandboxes(self._isolation, self._files, plan.working_dir)
            self._kernels = LocalKernels(self._template, self._isolation, self._sandboxes, self._files, listener)
            self._spares = Spares(self._kernels, self._files, plan.id_prefix)
            stack.push_async_callback(self._spares.remove_folders)
            stack.push_async_callback(self._template.close)
            stack.push_async_callback(self._kernels.close)
            stack.push_async_callback(self._spares.close)
            await self._try_a_kernel(plan)
            yield

    def describe(self) -> dict[str, Any]:
        return {
            **self._reports,
            "isolation": self._isolation.describe(),
            "start_method": "spawn" if self._template.spawns else "fork",
            "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1,
            "sidecars": self._sidecars.health(),
        }

    async def remove_all_but(self, sandbox_ids: set[str], snapshot_ids: set[str]) -> None:
        in_use = sandbox_ids | self._spares.sandbox_ids()
        for folder in self._files.sandboxes_dir.glob(f"{self._plan.id_prefix}-*"):
            if folder.name not in in_use:
                await asyncio.to_thread(self._files.remove, Place(folder.name, folder.name), whole_sandbox=True)
        self._snapshots.remove_all_but(self._plan.id_prefix, snapshot_ids)

    async def hide(self, paths: list[Path]) -> None:
        """Hide these too from every kernel that starts from now on, in place of those of the last call."""
        await asyncio.to_thread(self._isolation.hide, paths)
        self._spares.renew()

    async def new_place(self) -> Place:
        return self._spares.reserve()

    async def start_kernel(self, place: Place, env: dict[str, str]) -> str:
        kernel_id = await self._spares.take(place)
        if kernel_id is None:
            try:
                kernel_id, _ = await self._kernels.start(place)
            except KernelError:
                # The template may have died just then.
                kernel_id, _ = await self._kernels.start(place)
        self._kernels[kernel_id].notify("configure", {"env": env})
        return kernel_id

    async def fork_kernel(self, kernel_id: str, place: Place) -> str | None:
        return await self._kernels.fork(kernel_id, place)

    async def execute(self, kernel_id: str, cell: Cell) -> Outcome:
        return await self._kernels.execute(kernel_id, cell)

    async def peek(self, kernel_id: str) -> tuple[str, str]:
        return self._kernels.peek(kernel_id)

    async def call(self, kernel_id: str, op: str, args: dict[str, Any]) -> Any:
        return await self._kernels[kernel_id].request(op, args)

    async def interrupt(self, kernel_id: str) -> None:
        if kernel_id in self._kernels:
            self._kernels[kernel_id].interrupt()

    async def stop_kernel(self, kernel_id: str) -> None:
        await self._kernels.stop(kernel_id)

    async def save(self, kernel_id: str, snapshot_id: str, max_bytes: int) -> SnapshotReport:
        return await self._snapshots.save(self._kernels[kernel_id], snapshot_id, max_bytes)

    async def load(self, kernel_id: str, snapshot_id: str) -> SnapshotReport:
        return await self._snapshots.load(self._kernels[kernel_id], snapshot_id)

    async def delete_snapshot(self, snapshot_id: str) -> None:
        await self._snapshots.delete(snapshot_id)

    async def install_packages(
        self, place: Place, requirements: list[str], layers: list[str]
    ) -> tuple[str | None, list[str]]:
        async with self._sandboxes.holding(place.sandbox_id) as sandbox:
            folder = self._files.folders(place.sandbox_id).packages
            config = self._plan.config
            return await install_layer(config, self.environment, folder, requirements, layers, sandbox.disk_left())

    async def memory_pressure(self) -> bool:
        return available_share() < _LOW_MEMORY

    async def stat_file(self, place: Place, area: Area, name: str) -> FileInfo:
        return self._files.stat(place, area, name)

    async def list_files(self, place: Place, area: Area) -> list[FileInfo]:
        listing, _ = await asyncio.to_thread(self._files.scan, place, area)
        return [file_info(name, size) for name, (size, _) in sorted(listing.items())]

    async def read_file(
        self, place: Place, area: Area, name: str, start: int = 0, end: int | None = None
    ) -> AsyncIterator[bytes]:
        with open(self._files.open_for_reading(place, area, name), "rb", buffering=0) as file:
            end = os.fstat(file.fileno()).st_size if end is None else end
            file.seek(start)
            while start < end and (chunk := await asyncio.to_thread(file.read, min(_CHUNK, end - start))):
                start += len(chunk)
                yield chunk

    async def write_file(self, place: Place, area: Area, name: str, chunks: AsyncIterable[bytes]) -> str:
        async with self._sandboxes.holding(place.sandbox_id) as sandbox:
            room = sandbox.disk_left()
            adopt = sandbox.adopt if area in ("work", "outputs", "tmp") else None
            # Closing the file waits for a write that a cancelled call left running.
            with self._files.creating(place, area, name, adopt) as fd, open(fd, "wb", closefd=False) as file:
                async for chunk in chunks:
                    if (room := room - len(chunk)) < 0:
                        raise DiskLimitError(self._isolation.limit_message("disk"))
                    await asyncio.to_thread(file.write, chunk)
            if area == "outputs":
                self._kernels.note_output(place, name)
        return self._files.path(place, area, name)

    async def share_file(self, place: Place, source: Path, name: str) -> str:
        async with self._sandboxes.holding(place.sandbox_id):
            await asyncio.to_thread(self._files.share, place, source, name, may_link=self._isolation.protects_links)
        return self._files.path(place, "inputs", name)

    async def delete_file(self, place: Place, area: Area, name: str) -> None:
        await asyncio.to_thread(self._files.delete, place, area, name)

    async def delete_place(self, place: Place, *, whole_sandbox: bool) -> None:
        if unused := await self._spares.take(place):
            await self._kernels.stop(unused)
        await asyncio.to_thread(self._files.remove, place, whole_sandbox=whole_sandbox)

    async def _try_a_kernel(self, plan: KernelPlan) -> None:
        """The server is ready only once a kernel has really started. That one becomes the first spare."""
        hello = await self._spares.start_first()
        template = self._template.reports
        self._reports = {
            "python": template["python"],
            "extensions": {**template.get("extensions", {}), **hello.get("extensions", {})},
        }
        for module, error in {**template.get("failed_preloads", {}), **hello.get("failed_preloads", {})}.items():
            named = module in (plan.config.preload or ())
            logger.log(logging.WARNING if named else logging.INFO, "Cannot preload %s: %s", module, error)
