"""The server's side of confinement."""

import os
from contextlib import asynccontextmanager
from dataclasses import dataclass

from .folders import SandboxFolders

__all__ = ["Entry", "Isolation", "Sandbox", "SandboxFolders"]


@dataclass
class Entry:
    spec: dict
    fds: list[int]
    env: dict[str, str]


class Sandbox:
    def __init__(self, folders, config):
        self.folders, self._config = folders, config

    def entry(self):
        tmp = str(self.folders.tmp)
        return Entry({"level": "process"}, [], {"TMPDIR": tmp, "HOME": tmp})

    async def admit(self, entry, pid, fds): ...
    def track(self, pid): ...
    async def release(self, entry): ...
    def adopt(self, fd): ...
    def cell_started(self): ...
    async def cell_ended(self, seconds): ...
    def limit_hit(self): ...
    async def close(self): ...

    def disk_left(self):
        return self._config.disk_mb << 20


class Isolation:
    level = "process"
    protects_links = False

    def __init__(self, config):
        self._config = config

    @classmethod
    @asynccontextmanager
    async def open(cls, config, *, authenticated, python, readable, hidden, state_dir, sidecars):
        yield cls(config)

    def describe(self):
        return {"level": self.level}

    def template_env(self):
        names = ["PATH", "HOME", "LANG", *self._config.pass_env]
        return {name: os.environ[name] for name in names if name in os.environ}

    async def create(self, folders):
        return Sandbox(folders, self._config)

    def explain(self, error_text): ...
