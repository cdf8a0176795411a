"""This very installation as a wheel. The name on PyPI is another project's, so images cannot use that."""

import base64
import csv
import hashlib
import io
import zipfile
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from .files import read_tree

DISTRIBUTION = "agora-workbench"
PACKAGE = Path(__file__).parent.parent
WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: agora-workbench\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel_name() -> str:
    return f"agora_workbench-{distribution(DISTRIBUTION).version}-py3-none-any.whl"


def pack_wheel() -> bytes:
    """Pack the installed files. That needs no checkout, build tool or network, and always gives the same bytes."""
    installed = distribution(DISTRIBUTION)
    info = f"agora_workbench-{installed.version}.dist-info"
    files = {f"{PACKAGE.name}/{name}": content for name, content in read_tree(PACKAGE).items()}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if (text := installed.read_text(name)) is not None:
            files[f"{info}/{name}"] = text.encode()
    files[f"{info}/WHEEL"] = WHEEL_FILE

    record = io.StringIO()
    rows = [(name, f"sha256={_digest(content)}", len(content)) for name, content in files.items()]
    csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}/RECORD", "", "")])
    files[f"{info}/RECORD"] = record.getvalue().encode()

    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel.getvalue()


def installed_versions(extras: list[str]) -> list[str]:
    """A pin for each installed dependency, so that an image runs the versions that were tried here."""
    pins: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    pending = [(DISTRIBUTION, extra) for extra in ("", *extras)]
    while pending:
        name, extra = wanted = pending.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        try:
            installed = distribution(name)
        except PackageNotFoundError:
            continue
        if name != DISTRIBUTION and installed.read_text("direct_url.json") is None:
            pins[name] = Version(installed.version).public
        for requirement in map(Requirement, installed.requires or []):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                pending += [(canonicalize_name(requirement.name), each) for each in ("", *requirement.extras)]
    return [f"{name}=={version}" for name, version in sorted(pins.items())]


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
