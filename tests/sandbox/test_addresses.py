"""The rules of `allow_hosts`, as pure functions. Nothing here connects to anything."""

from ipaddress import ip_address

import pytest

from agora_workbench.code_execution.hosts.sandbox.addresses import AllowList, is_public, normal_host
from agora_workbench.errors import ConfigError

pytestmark = pytest.mark.unit

NOT_PUBLIC = """
    0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 127.9.9.9 168.63.129.16 169.254.169.254 172.16.0.1 192.0.0.192
    192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fec0::1 fd00:ec2::254 ff0e::1
    ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1
"""


@pytest.mark.parametrize("text", NOT_PUBLIC.split())
def test_a_private_address_is_refused_unless_it_is_listed_itself(text):
    address = ip_address(text)
    assert not is_public(address)
    assert not AllowList(["*", "localhost", "example.org"]).allows_address(address, 80)
    assert AllowList([text]).allows_address(address, 80)
    assert AllowList([f"[{text}]:80"]).allows_address(address, 80)
    assert not AllowList([f"[{text}]:81"]).allows_address(address, 80)


@pytest.mark.parametrize("text", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"])
def test_an_allowed_name_may_lead_to_any_public_address(text):
    assert AllowList(["example.org"]).allows_address(ip_address(text), 443)


@pytest.mark.parametrize(
    ("entry", "host", "port", "allowed"),
    [
        ("example.org", "example.org", 8443, True),
        ("Example.ORG.", "EXAMPLE.org.", 443, True),
        ("example.org", "www.example.org", 443, False),
        ("example.org", "example.org.evil.test", 443, False),
        ("example.org:443", "example.org", 443, True),
        ("example.org:443", "example.org", 80, False),
        ("*.example.org", "a.b.example.org", 443, True),
        ("*.example.org", "example.org", 443, False),
        ("*.example.org", "badexample.org", 443, False),
        ("*.example.org:443", "a.example.org", 80, False),
        ("*.0.1", "127.0.0.1", 80, False),
        ("*:443", "anything.test", 443, True),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("[::1]:80", "0:0:0:0:0:0:0:1", 80, True),
        ("10.0.0.5", "::ffff:10.0.0.5", 80, True),
        ("127.0.0.1", "2130706433", 80, False),
    ],
)
def test_names_wildcards_and_ports(entry, host, port, allowed):
    assert AllowList([entry]).allows_host(normal_host(host), port) == allowed


@pytest.mark.parametrize(
    "entry",
    ["", "https://example.org", "example.org/a", "a b", "a.*.org", "*example.org", "a:0", "a:99999", "10.0.0.0/8"],
)
def test_a_bad_entry_says_what_to_write(entry):
    with pytest.raises(ConfigError, match="sandbox.allow_hosts.*example.org:443"):
        AllowList([entry])
