import pytest

from agora_workbench.code_execution.hosts import memory

pytestmark = pytest.mark.unit


@pytest.mark.parametrize(
    ("limit", "counters"),
    [("memory.max", "anon 990\nshmem 9\nfile 1"), ("memory/memory.limit_in_bytes", "total_rss 990\ntotal_shmem 9")],
)
def test_a_containers_memory_counts_under_either_version_of_cgroups(tmp_path, monkeypatch, limit, counters):
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    (file := tmp_path / limit).parent.mkdir(exist_ok=True)
    file.write_text("max\n")
    assert memory.total_memory() > 2**20
    file.write_text("1000\n")
    file.with_name("memory.stat").write_text(counters)
    assert (memory.total_memory(), memory.available_share()) == (1000, 0.001)
