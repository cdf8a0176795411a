"""Deciding whether an environment is ready, and building it when it is not."""

import logging
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio.to_thread

from ..code_execution_models import ServerConfig
from .environment import BuildError, Environment
from .installer import Installer
from .recipe import Recipe
from .requirements import source_digests
from .steps import Report, StepError
from .store import BuildStore

logger = logging.getLogger(__name__)


async def build_environment(
    config: ServerConfig, *, extra_requirements: Iterable[str] = (), report: Report | None = None, warming: bool = False
) -> Environment:
    """The environment that `config` describes, built first if it is missing or outdated.

    `report` gets lines of progress, which otherwise go to the log. With `auto_build` off, only `warming` builds, and
    never over an environment that the operator made. Raises `BuildError`, `ConfigError` or `MissingExtraError`.
    """
    report = report or logger.info
    recipe = Recipe.from_config(config, extra_requirements)
    store = BuildStore(config.get_build_dir())
    try:
        if not config.auto_build and store.holds_other_environment():
            with tempfile.TemporaryDirectory() as scratch:
                facts = await Installer(recipe, store.folder, Path(scratch), report).examine()
            return Environment.from_facts(store.folder, facts)
        sources = await _sources(recipe)
        # An environment made for other uids, as during an image build, serves a server that needs none too.
        keys = [recipe.key(), replace(recipe, public_python=True).key()]
        if environment := store.find(keys[0], sources) or store.find(keys[1], sources):
            # A built environment may be read-only, as in a container image.
            with suppress(OSError):
                store.make_current(environment.prefix)
            return environment
        if not (config.auto_build or warming):
            return _last_built(config, store)
        async with store.building(lambda: report(f"Waiting for another process that is building in {store.folder}")):
            built_meanwhile = store.find(recipe.key(), await _sources(recipe))
            return built_meanwhile or await _build(config, recipe, store, report)
    except StepError as error:
        advice = "Check its dependencies and additional_commands, and that the package index can be reached."
        raise BuildError(f"The environment of {config.name!r} is not ready. {error}\n{advice}") from None
    except OSError as error:
        problem = f"{error.strerror}: {error.filename}" if error.filename else str(error)
        raise BuildError(f"Cannot build in {store.folder} ({problem}). Mend that, or set build_dir.") from None


async def _sources(recipe: Recipe) -> dict[str, str]:
    return await anyio.to_thread.run_sync(source_digests, recipe.all_lines())


def _last_built(config: ServerConfig, store: BuildStore) -> Environment:
    advice = "Run `agora-workbench warm` (or your program with --warm), or set auto_build to true."
    if environment := store.current():
        logger.warning("The dependencies of %r have changed since its environment was built. %s", config.name, advice)
        return environment
    raise BuildError(f"There is no environment in {store.folder}, and auto_build is off. {advice}")


async def _build(config: ServerConfig, recipe: Recipe, store: BuildStore, report: Report) -> Environment:
    started = time.monotonic()
    report(f"Building the {recipe.type} environment of {config.name!r} in {store.folder}")
    # Builds that were killed may have filled the disk.
    await anyio.to_thread.run_sync(store.tidy)
    prefix = store.new_prefix(recipe.key())
    try:
        with tempfile.TemporaryDirectory() as scratch:
            installer = Installer(recipe, prefix, Path(scratch), report)
            await installer.install()
            facts = await installer.examine()
        # Read afresh, because building a project can write into its folder.
        environment = store.commit(prefix, facts, await _sources(recipe))
    except Exception:
        # A cancelled build is left for the next one to remove, so that the server stops at once.
        await anyio.to_thread.run_sync(store.tidy)
        raise
    # In the default folder, an environment without our records is one that version 0.2.0 built.
    if config.build_dir is None and store.holds_other_environment():
        store.set_aside_other_environment()
    if not store.make_current(prefix):
        logger.warning(
            "%s holds other files, which are left as they are; kernels use %s. "
            "To use an environment of your own there, set auto_build to false.",
            store.folder,
            prefix,
        )
    await anyio.to_thread.run_sync(store.tidy)
    report(f"The environment is ready after {time.monotonic() - started:.0f} s")
    return environment
