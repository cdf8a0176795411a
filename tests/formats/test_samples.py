"""Each stored format has a sample of every version here. The tests of its own area open them."""

import re
import shutil
from pathlib import Path

import pytest

import agora_workbench
from agora_workbench.code_execution.data_access.partial import PartialFile
from agora_workbench.code_execution.hosts.interface import Place
from agora_workbench.code_execution.hosts.ray.losses import Losses

pytestmark = pytest.mark.unit

HERE = Path(__file__).parent
PACKAGE = Path(agora_workbench.__file__).parent
SAMPLES = {
    "activity_ui/database.py": "activity-{}.sqlite",
    "code_execution/data_access/assets.py": "assets-{}",
    "code_execution/data_access/cache.py": "data-cache-{}",
    "code_execution/data_access/catalog/schema.py": "catalog-{}.db.gz",
    "code_execution/data_access/link_store.py": "links-{}.db",
    "code_execution/data_access/partial.py": "partial-download-{}",
    "code_execution/environments/store.py": "environment-record-{}.json",
    "code_execution/hosts/ray/losses.py": "losses-{}",
    "code_execution/sessions/store.py": "sessions-{}",
    "connector/audit.py": "audit-{}.jsonl",
    "kernel/extensions/data_transfer.py": "variable-{}.bin",
}


def test_every_version_of_every_format_has_a_sample():
    declared = {
        str(path.relative_to(PACKAGE)): int(match[1])
        for path in PACKAGE.rglob("*.py")
        if (match := re.search(r"(?m)^FORMAT = (\d+)$", path.read_text(encoding="utf-8")))
    }
    assert declared.keys() == SAMPLES.keys()
    wanted = [SAMPLES[module].format(n) for module, latest in declared.items() for n in range(1, latest + 1)]
    assert [name for name in wanted if not (HERE / name).exists()] == []


def test_the_current_snapshot_format_has_a_sample():
    header = re.search(r'(?m)^HEADER = b"(.*)\\n"$', (PACKAGE / "kernel/snapshot.py").read_text(encoding="utf-8"))[1]
    assert header.encode() in [path.read_bytes().partition(b"\n")[0] for path in HERE.rglob("*.snapshot")]


def test_a_lost_sandbox_remembers_which_sessions_were_told():
    losses = Losses(HERE, "72baf48e")
    assert not losses.is_untold(Place("72baf48e-s1", "72baf48e-s1"))
    assert losses.is_untold(Place("72baf48e-s1", "72baf48e-s2"))


def test_an_unfinished_download_is_taken_up_before_its_first_hole(tmp_path):
    partial = PartialFile(shutil.copytree(HERE / "partial-download-1", tmp_path / "partial"), "s3://lab/readings.txt")
    assert (partial.version, partial.size, partial.resume()) == ('"v1"', 16, 4)
    assert partial.path.read_bytes() == b"0123"
