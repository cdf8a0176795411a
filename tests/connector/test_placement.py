from collections import Counter
from types import SimpleNamespace

import pytest

from agora_workbench.connector.names import MAX_NAME_LENGTH, qualified
from agora_workbench.connector.workers import Worker, next_in_turn, ranked

pytestmark = pytest.mark.unit

KEYS = [f"user-{number}" for number in range(3000)]


def workers(**weights):
    return [Worker(SimpleNamespace(name=name), weight) for name, weight in weights.items()]


def homes(pool):
    return {key: ranked(pool, key)[0].name for key in KEYS}


def test_round_robin_spreads_weights_evenly():
    pool = workers(a=2, b=1)
    assert "".join(next_in_turn(pool).name for _ in range(6)) == "abaaba"


def test_the_hash_follows_weights_and_not_the_order_of_workers():
    placed = homes(workers(a=1, b=3))
    assert placed == homes(workers(b=3, a=1))
    assert 0.7 < Counter(placed.values())["b"] / len(KEYS) < 0.8


def test_a_new_worker_takes_keys_only_for_itself():
    before, after = homes(workers(a=1, b=1)), homes(workers(a=1, b=1, c=1))
    assert {after[key] for key in KEYS if after[key] != before[key]} == {"c"}


def test_a_qualified_name_is_free_and_short_enough():
    assert qualified("east", "execute_python_code", "execute_code", set()) == "execute_east_code"
    assert qualified("east", "find", None, set()) == "east_find"
    assert qualified("east", "find", None, {"east_find"}).startswith("east_find_")
    long_names = {qualified("east", "x" * 200 + end, None, set()) for end in "ab"}
    assert [len(name) for name in long_names] == [MAX_NAME_LENGTH] * 2
