"""What a template is started with: its environment variables, and the steps that prepare it."""

import os

import platformdirs

from ..environments import Environment
from .interface import KernelPlan
from .sandbox.policy import TEMPLATE_HOME
from .template import Step

_DEFAULTS = {
    "LANG": "C.UTF-8",
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "PYTHONUNBUFFERED": "1",
    # Arrow's own allocator starts a thread and reserves a gigabyte.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
# Set for the template alone: sessions cannot reach the folders that they name.
TEMPLATE_ONLY = ["MPLCONFIGDIR"]
# What people use when they name the package.
_COMPANIONS = {"matplotlib": ["matplotlib.pyplot"], "numpy": ["numpy.random"], "pyarrow": ["pyarrow.parquet"]}


def activation(plan: KernelPlan, environment: Environment, path: str | None) -> dict[str, str]:
    """The variables that make the environment and the assets usable, for kernels and sidecars alike."""
    return {
        **environment.variables,
        "PATH": f"{environment.python.parent}{os.pathsep}{path or os.defpath}",
        "MCP_ASSET_CACHE_DIR": str(plan.asset_dir),
    }


def template_env(plan: KernelPlan, environment: Environment, allowed: dict[str, str]) -> dict[str, str]:
    home = plan.state_dir / TEMPLATE_HOME
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return {
        **_DEFAULTS,
        **allowed,
        **activation(plan, environment, allowed.get("PATH")),
        **plan.env,
        "HOME": str(home),
        # The font list takes seconds to build, so all servers share one.
        "MPLCONFIGDIR": str(platformdirs.user_cache_path("agora-workbench") / "matplotlib"),
    }


def template_steps(plan: KernelPlan, environment: Environment) -> list[Step]:
    named = plan.config.preload
    modules = dict.fromkeys(named if named is not None else environment.modules)
    steps: list[Step] = []
    for module in modules:
        steps.append({"kind": "preload", "name": module, "optional": named is None})
        steps += [{"kind": "preload", "name": name, "optional": True} for name in _COMPANIONS.get(module, ())]
    steps += [{"kind": "extension", "name": name, "settings": settings} for name, settings in plan.extensions.items()]
    return [*steps, {"kind": "warmup", "name": "warm-up", "optional": True}]
