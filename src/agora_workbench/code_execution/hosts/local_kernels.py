"""The kernels on this machine: starting, forking, running and ending them."""

import asyncio
import contextlib
import itertools
import logging
import os
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

from pydantic import ValidationError

from ...tasks import Tasks
from .files import Listing, SessionFiles, file_info
from .interface import (
    Area,
    Cell,
    FileInfo,
    HostListener,
    KernelDiedError,
    KernelError,
    KernelExit,
    Outcome,
    Place,
    SessionFileError,
)
from .kernel import Kernel
from .report import CellReport
from .sandbox import Entry, Isolation, Sandbox
from .sandboxes import OpenSandboxes
from .template import Template
from .template_setup import TEMPLATE_ONLY

logger = logging.getLogger(__name__)

START_TIMEOUT_S = 300
FORK_TIMEOUT_S = 60
PEEK_BYTES = 20_000
# An outputs folder with more entries than this is listed off the event loop.
_QUICK_SCAN = 200


@dataclass
class _Family:
    """A kernel from the template, and its forks."""

    id: str
    sandbox: Sandbox
    entry: Entry
    members: int = 0


@dataclass
class _Member:
    kernel: Kernel
    place: Place
    family: _Family
    gone: asyncio.Task[KernelExit] | None = None
    # The output files that no cell need report. A kernel shares it with its standby.
    outputs: Listing = field(default_factory=dict)
    next_cell: int = 1


class LocalKernels:
    def __init__(
        self,
        template: Template,
        isolation: Isolation,
        sandboxes: OpenSandboxes,
        files: SessionFiles,
        listener: HostListener,
    ) -> None:
        self._template = template
        self._isolation = isolation
        self._sandboxes = sandboxes
        self._files = files
        self._listener = listener
        self._members: dict[str, _Member] = {}
        self._by_pid: dict[int, Kernel] = {}
        self._ids = (f"k{number}" for number in itertools.count(1))
        self._tasks = Tasks()

    def __getitem__(self, kernel_id: str) -> Kernel:
        return self._member(kernel_id).kernel

    def __contains__(self, kernel_id: str) -> bool:
        return kernel_id in self._members and not self[kernel_id].ended.done()

    def reaped(self, pid: int, status: int) -> None:
        if kernel := self._by_pid.get(pid):
            kernel.exited(status)

    async def start(self, place: Place) -> tuple[str, dict[str, Any]]:
        """Returns the kernel's id and its greeting."""
        await self._template.ensure_running()
        async with self._sandboxes.holding(place.sandbox_id) as sandbox:
            family = _Family(next(self._ids), sandbox, sandbox.entry())
            kernel_id, member = await self._join(family, place)
        kernel, entry = member.kernel, family.entry
        try:
            member.outputs = await self._scan(place)
            args = {"entry": family.id, "spec": entry.spec, "env": entry.env, "unset": TEMPLATE_ONLY}
            self._template.start_kernel({**args, "folders": self._folders(place)}, [*kernel.child_fds, *entry.fds])
            hello, listeners = await self._greeting(kernel, START_TIMEOUT_S)
            assert kernel.pid
            await sandbox.admit(entry, kernel.pid, listeners)
        except BaseException:
            kernel.kill()
            raise
        return kernel_id, hello

    async def fork(self, parent_id: str, place: Place) -> str | None:
        parent = self._member(parent_id)
        if self._template.spawns:
            return None
        kernel_id, member = await self._join(parent.family, place)
        kernel, kept = member.kernel, False
        try:
            member.outputs = parent.outputs if place == parent.place else {}
            async with asyncio.timeout(FORK_TIMEOUT_S):
                answer = await parent.kernel.request("fork", {"folders": self._folders(place)}, kernel.child_fds)
            if answer == {"forked": True, "safe": True}:
                for fd in (await self._greeting(kernel, FORK_TIMEOUT_S))[1]:
                    os.close(fd)
                assert kernel.pid
                self._template.keep(kernel.pid)
                parent.family.sandbox.track(kernel.pid, standby=place == parent.place)
                kept = True
        except TimeoutError:
            parent.kernel.kill("it hung while forking")
            raise KernelDiedError(KernelExit("it hung while forking")) from None
        except KernelError as error:
            if isinstance(error, KernelDiedError) or not (advice := self._isolation.explain(str(error))):
                raise
            raise KernelError(f"{error}. {advice}") from error
        finally:
            if not kept:
                kernel.kill()
        return kernel_id if kept else None

    async def execute(self, kernel_id: str, cell: Cell) -> Outcome:
        member = self._member(kernel_id)
        kernel, sandbox = member.kernel, member.family.sandbox
        member.next_cell, started = cell.number, time.monotonic()
        outcome = Outcome(report=_NO_REPORT)
        sandbox.cell_started(kernel.pid)
        try:
            outcome.report = CellReport.model_validate(await kernel.request("execute", _cell_args(cell)))
        except KernelDiedError:
            pass
        except ValidationError:
            kernel.kill("it sent a malformed report")
        except KernelError as error:
            outcome.report = CellReport(error=str(error), out_of_memory=str(error).startswith("MemoryError"))
        finally:
            advice = await sandbox.cell_ended(time.monotonic() - started)
        report = outcome.report
        limit = sandbox.killed_for(kernel.pid) or (sandbox.limit_hit() if advice or report.error else None)
        if limit == "memory" and report is not _NO_REPORT:
            # The sandbox may have just killed the kernel, or else one of its children.
            with contextlib.suppress(KernelError):
                await kernel.request("configure", {"env": {}})
        if report is _NO_REPORT or kernel.ended.done():
            assert member.gone
            exit = await asyncio.shield(member.gone)
            limit = exit.limit or limit
            outcome.exit = KernelExit(exit.cause, limit, self._isolation.limit_message(limit)) if limit else exit
        kernel.stdout.drain()
        kernel.stderr.drain()
        if report.value:
            kernel.stdout.buffer.add_line(report.value)
        if report.traceback:
            kernel.stderr.buffer.add_line(report.traceback)
        if not outcome.exit:
            if limit and not advice:
                advice = self._isolation.limit_message(limit)
            # A `!command` that the sandbox refuses fails without an exception.
            if not advice and (complaints := kernel.stderr.buffer.latest(PEEK_BYTES)):
                advice = self._isolation.explain(complaints)
            outcome.advice = advice or ""
        outcome.stdout = kernel.stdout.finish(cell.output_limit)
        outcome.stderr = kernel.stderr.finish(cell.output_limit)
        member.next_cell += 1
        outcome.files = await self._changed_outputs(member)
        return outcome

    def note_output(self, place: Place, name: str) -> None:
        """The server has written this file, so it is not the next cell's."""
        with contextlib.suppress(SessionFileError):
            file = self._files.stat(place, "outputs", name)
            for member in self._members.values():
                if member.place == place:
                    member.outputs[file.name] = (file.size_bytes, file.modified_ns)

    def peek(self, kernel_id: str) -> tuple[str, str]:
        if kernel_id not in self._members:
            return "", ""
        kernel = self[kernel_id]
        return kernel.stdout.buffer.latest(PEEK_BYTES), kernel.stderr.buffer.latest(PEEK_BYTES)

    async def stop(self, kernel_id: str) -> None:
        if (member := self._members.get(kernel_id)) and member.gone:
            member.kernel.kill()
            await asyncio.shield(member.gone)

    async def close(self) -> None:
        for member in self._members.values():
            member.kernel.kill()
        await self._tasks.wait()

    def _member(self, kernel_id: str) -> _Member:
        try:
            return self._members[kernel_id]
        except KeyError:
            raise KernelDiedError(KernelExit("it had already ended"), "The kernel has ended.") from None

    async def _join(self, family: _Family, place: Place) -> tuple[str, _Member]:
        kernel_id = next(self._ids)

        def open_spill(stream: str) -> tuple[int, str]:
            name = f"cell-{member.next_cell}-{stream}.txt"
            with self._files.creating(place, "outputs", name, family.sandbox.adopt) as fd:
                return os.dup(fd), self._files.path(place, "outputs", name)

        family.members += 1
        await self._sandboxes.acquire(place.sandbox_id)
        try:
            kernel = Kernel(lambda op, args: self._listener.kernel_request(kernel_id, op, args), open_spill)
        except OSError as error:
            await self._leave(family, place)
            raise KernelError(f"The server cannot start another kernel: {error.strerror}. Close a session.") from error
        for fd in kernel.child_fds[1:3]:
            family.sandbox.adopt(fd)
        self._members[kernel_id] = member = _Member(kernel, place, family)
        member.gone = self._tasks.start(self._see_off(kernel_id, member))
        return kernel_id, member

    async def _greeting(self, kernel: Kernel, timeout: float) -> tuple[dict[str, Any], list[int]]:
        try:
            async with asyncio.timeout(timeout):
                greeting = await kernel.greeting()
        except TimeoutError:
            raise KernelError(f"The kernel did not start within {timeout} s. Try again.") from None
        if kernel.pid and not kernel.ended.done():
            self._by_pid[kernel.pid] = kernel
        return greeting

    async def _see_off(self, kernel_id: str, member: _Member) -> KernelExit:
        kernel = member.kernel
        cause = await kernel.ended
        limit = member.family.sandbox.died_for(kernel.pid) if kernel.pid else None
        exit = KernelExit(cause, limit, self._isolation.limit_message(limit) if limit else "")
        if kernel.pid:
            self._by_pid.pop(kernel.pid, None)
            self._template.forget(kernel.pid)
        self._listener.kernel_exited(kernel_id, exit)
        try:
            await self._leave(member.family, member.place)
        finally:
            del self._members[kernel_id]
            kernel.stdout.buffer.close()
            kernel.stderr.buffer.close()
        return exit

    async def _leave(self, family: _Family, place: Place) -> None:
        family.members -= 1
        try:
            if not family.members:
                await family.sandbox.release(family.entry)
                self._template.release(family.id)
        finally:
            await self._sandboxes.release(place.sandbox_id)

    def _folders(self, place: Place) -> dict[str, str]:
        return {area: self._files.path(place, area) for area in get_args(Area)}

    async def _scan(self, place: Place) -> Listing:
        # A batch's files are its inputs' to report, and may appear during any cell.
        scan = partial(self._files.scan, place, "outputs", with_batches=False)
        listing, complete = scan(_QUICK_SCAN)
        return listing if complete else (await asyncio.to_thread(scan))[0]

    async def _changed_outputs(self, member: _Member) -> list[FileInfo]:
        known, found = member.outputs, await self._scan(member.place)
        if known == found:
            return []
        changed = sorted(item for item in found.items() if known.get(item[0]) != item[1])
        known.clear()
        known.update(found)
        return [file_info(name, size) for name, (size, _) in changed]


_NO_REPORT = CellReport()


def _cell_args(cell: Cell) -> dict[str, Any]:
    args = {"code": cell.code, "number": cell.number, "extras": cell.extras, "prelude": cell.prelude}
    if cell.variables is not None:
        args.update(variables=cell.variables, result_variable=cell.result_variable, result_limit=cell.result_limit)
    return args
