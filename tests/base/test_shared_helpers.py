import warnings

import pytest

from agora_workbench import environ, python_source
from agora_workbench.code_execution.data_access.locations import redact
from agora_workbench.errors import ConfigError
from agora_workbench.media_types import guess_media_type

pytestmark = pytest.mark.unit


@pytest.mark.parametrize(("value", "is_on"), [(" Yes\n", True), ("1", True), ("off", False), (" ", False)])
def test_a_flag_is_on_or_off(monkeypatch, value, is_on):
    monkeypatch.setenv("SETTING", value)
    assert environ.flag("SETTING") is is_on


@pytest.mark.parametrize(
    ("read", "value"),
    [
        (lambda: environ.flag("SETTING"), "enabled"),
        (lambda: environ.number("SETTING", 1), "-1"),
        (lambda: environ.number("SETTING", 1, may_be_zero=False), "0"),
        (lambda: environ.whole_number("SETTING", 1), "1.5"),
        (lambda: environ.port("SETTING", 1), "65536"),
    ],
)
def test_an_unusable_variable_is_named_with_its_value(monkeypatch, read, value):
    monkeypatch.setenv("SETTING", value)
    with pytest.raises(ConfigError, match=f"SETTING is '{value}'. Use "):
        read()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.parquet", "application/x-parquet"),
        ("plots/a.JSONL", "application/x-ndjson"),
        ("a.csv.gz", "application/gzip"),
        ("a.css", "text/css"),
        ("a.css.Z", "application/octet-stream"),
    ],
)
def test_a_file_that_is_handed_on_has_the_catalogs_type_or_else_the_machines(name, kind):
    assert guess_media_type(name) == kind


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://TOKEN@host/a@b.csv?sig=1", "https://host/a@b.csv"),
        ("https://user:p@ss@host/a", "https://host/a"),
        ("s3://key:secret@bucket/a", "s3://bucket/a"),
        ("abfss://container@account.dfs.core.windows.net/a", "abfss://container@account.dfs.core.windows.net/a"),
        ("/data/a?.csv", "/data/a?.csv"),
    ],
)
def test_an_address_is_shown_without_credentials(address, shown):
    assert redact(address) == shown


def test_parsing_hides_its_own_warnings_and_no_others():
    with warnings.catch_warnings(record=True, action="always") as seen:
        python_source.parse(r"'\d'")
        warnings.warn("another", DeprecationWarning, stacklevel=1)
    assert [str(warning.message) for warning in seen] == ["another"]
