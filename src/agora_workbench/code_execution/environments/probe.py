"""A script for an environment's own Python, 3.9 or later: `probe.py PREFIX DIRECT_DEPENDENCIES_JSON OUTPUT_FILE`.

It imports none of the environment's packages.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata, util
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

_NOT_WORTH_PRELOADING = {"pip", "setuptools", "wheel", "pkg_resources", "setup", "conftest", "pylab", "ipykernel"}
_NOT_LIBRARIES = {"test", "tests", "doc", "docs", "examples", "scripts", "benchmarks", "bin", "share", "include"}
_ACTIVATE = 'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done >&2; exec "$@"'


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def top_level_modules(project: str, files: Iterable[str]) -> list[str]:
    """The module named after the project if there is one, else all its public ones."""
    code = (file for file in files if file.endswith((".py", ".so")))
    names = {re.sub(r"\.(py|.*so)$", "", file.split("/")[0]) for file in code}
    public = sorted(name for name in names - _NOT_LIBRARIES if name.isidentifier() and name[0] != "_")
    return [name for name in public if normalise(name) == project] or public


def origin_of(distribution: metadata.Distribution) -> dict[str, Any]:
    return json.loads(distribution.read_text("direct_url.json") or "{}")


def modules_of(distribution: metadata.Distribution) -> list[str]:
    project = normalise(distribution.metadata["Name"])
    files = [str(file) for file in distribution.files or []]
    # An editable install records none of its code.
    declared = (distribution.read_text("top_level.txt") or project.replace("-", "_")).split()
    return top_level_modules(project, files) or top_level_modules(project, [name + ".py" for name in declared])


def direct_modules(prefix: Path, direct: dict[str, list[str]], installed: dict[str, Any]) -> list[str]:
    modules = []
    for name in direct["conda"]:
        if normalise(name) not in installed and name != "python":
            for record in prefix.glob(f"conda-meta/{name}-*.json"):
                package = json.loads(record.read_text(encoding="utf-8"))
                if package["name"] == name:
                    files = [file.partition("site-packages/")[2] for file in package.get("files", [])]
                    modules += top_level_modules(name, files)
    for name in map(normalise, direct["conda"] + direct["names"]):
        if name in installed:
            modules += modules_of(installed[name])
    paths = {os.path.realpath(path) for path in direct["paths"]}
    for distribution in installed.values() if paths else ():
        url = origin_of(distribution).get("url", "")
        if url.startswith("file:") and os.path.realpath(unquote(urlsplit(url).path)) in paths:
            modules += modules_of(distribution)
    return [name for name in dict.fromkeys(modules) if name not in _NOT_WORTH_PRELOADING and util.find_spec(name)]


def readable_paths(prefix: Path, installed: dict[str, Any]) -> list[str]:
    paths = [str(prefix), sys.base_prefix, sys.base_exec_prefix, *sys.path]
    # Every link on the way to the real interpreter.
    link = sys.executable
    while os.path.islink(link):
        link = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        paths.append(link)
    for distribution in installed.values():
        if origin_of(distribution).get("dir_info", {}).get("editable"):
            for spec in filter(None, map(util.find_spec, modules_of(distribution))):
                paths += spec.submodule_search_locations or [spec.origin or ""]
    existing = [path for path in paths if os.path.isabs(path) and os.path.exists(path)]
    unique = list(dict.fromkeys(existing + [os.path.realpath(path) for path in existing]))
    return [path for path in unique if path == str(prefix) or not any(path.startswith(f"{p}/") for p in unique)]


def activation_variables(prefix: Path) -> dict[str, str]:
    if not (prefix / "conda-meta").is_dir():
        return {"VIRTUAL_ENV": str(prefix)}
    variables = {"CONDA_PREFIX": str(prefix)}
    for file in sorted(prefix.glob("etc/conda/env_vars.d/*")):
        variables.update(json.loads(file.read_text(encoding="utf-8")))
    for file in prefix.glob("conda-meta/state"):
        variables.update(json.loads(file.read_text(encoding="utf-8")).get("env_vars", {}))
    if any(prefix.glob("etc/conda/activate.d/*.sh")):
        # The scripts start from a bare environment, so that they cannot copy the server's secrets into a kernel's.
        bare = {**variables, "PATH": f"{prefix}/bin:/usr/local/bin:/usr/bin:/bin", "LC_ALL": "C"}
        dump = [sys.executable, "-I", "-S", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
        variables = json.loads(subprocess.check_output(["bash", "-c", _ACTIVATE, "bash", *dump], env=bare))
    noise = ("PATH", "LC_ALL", "PWD", "OLDPWD", "SHLVL", "_", "__CF_USER_TEXT_ENCODING")
    return {name: str(value) for name, value in variables.items() if name not in noise}


def main() -> None:
    prefix, direct, output = Path(sys.argv[1]), json.loads(sys.argv[2]), Path(sys.argv[3])
    installed = {}
    for distribution in metadata.distributions():
        if "Name" in distribution.metadata:
            installed.setdefault(normalise(distribution.metadata["Name"]), distribution)
    facts = {
        "python_version": list(sys.version_info[:2]),
        "missing": [name for name in ("IPython", "cloudpickle") if util.find_spec(name) is None],
        "variables": activation_variables(prefix),
        "readable": readable_paths(prefix, installed),
        "modules": direct_modules(prefix, direct, installed),
    }
    output.write_text(json.dumps(facts), encoding="utf-8")


if __name__ == "__main__":
    main()
