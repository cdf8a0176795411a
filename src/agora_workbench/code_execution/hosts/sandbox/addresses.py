"""Where `sandbox.allow_hosts` lets a session connect. Pure rules: nothing here touches the network."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

from ....errors import ConfigError

Address = IPv4Address | IPv6Address

_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_AUTHORITY = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Azure's platform endpoint looks public, and older Pythons take parts of the other two for public.
_NOT_PUBLIC = [ipaddress.ip_network(text) for text in ("168.63.129.16/32", "192.0.0.0/24", "2001::/23")]


def parse_address(host: str) -> Address | None:
    """The address that `host` spells, or None if it is a name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def is_public(address: Address) -> bool:
    """Whether an address is on the open internet: not private, loopback, link-local, multicast or reserved."""
    if isinstance(address, IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            inner = IPv4Address(int(address) & 0xFFFFFFFF)
        if inner is not None:
            return is_public(inner)
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _NOT_PUBLIC)


def split_authority(text: str) -> tuple[str, int | None]:
    """Split `host`, `host:port` or `[v6]:port`. Raises `ValueError`."""
    if parse_address(text):
        return text, None
    match = _AUTHORITY.fullmatch(text)
    if not match or (match["port"] and not 0 < int(match["port"]) < 65536):
        raise ValueError(text)
    return match["bracketed"] or match["plain"], int(match["port"]) if match["port"] else None


def normal_host(host: str) -> str:
    """One spelling for each name and each address. Raises `ValueError` for anything else."""
    if address := parse_address(host):
        return str(address)
    name = host.removesuffix(".").encode("idna").decode("ascii").lower()
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError(host)
    return name


@dataclass(frozen=True)
class _Entry:
    host: str
    port: int | None

    def covers(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if self.host.startswith("*."):
            return host.endswith(self.host[1:]) and not parse_address(host)
        return self.host in ("*", host)


class AllowList:
    """Entries are `name`, `*.suffix`, `*` or an address, each with an optional `:port`. Raises `ConfigError`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = [_parse_entry(entry) for entry in entries]

    def allows_host(self, host: str, port: int) -> bool:
        """Whether a request for this host, in its normal spelling, may be looked up at all."""
        return any(entry.covers(host, port) for entry in self._entries)

    def allows_address(self, address: Address, port: int) -> bool:
        """Whether an allowed host may be reached at this address: a public one, or one that is itself listed."""
        literal = normal_host(str(address))
        return is_public(address) or any(e.host == literal and e.port in (None, port) for e in self._entries)


def _parse_entry(text: str) -> _Entry:
    try:
        host, port = split_authority(text.strip())
        if host.startswith("*."):
            return _Entry("*." + normal_host(host[2:]), port)
        return _Entry(host if host == "*" else normal_host(host), port)
    except ValueError:
        raise ConfigError(
            f"sandbox.allow_hosts cannot use {text!r}. Write a host with no scheme or path: "
            "example.org, *.example.org, example.org:443, 10.0.0.5 or [::1]:8080."
        ) from None
