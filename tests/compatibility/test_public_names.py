from importlib import import_module

import pytest

from tests.compatibility.public_names import ALSO_IMPORTABLE, EXPORTS

pytestmark = pytest.mark.unit


@pytest.mark.parametrize("module", EXPORTS)
def test_a_module_exports_exactly_the_pinned_names(module):
    assert sorted(import_module(module).__all__) == sorted(EXPORTS[module].split())


def test_a_name_is_one_object_by_every_path():
    first = {"ConnectorConfig": import_module("agora_workbench").RouterConfig}
    for module, names in (EXPORTS | ALSO_IMPORTABLE).items():
        for name in names.split():
            found = getattr(import_module(module), name)
            assert name == "main" or first.setdefault(name, found) is found, f"{module}.{name}"
