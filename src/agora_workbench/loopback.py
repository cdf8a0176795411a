"""Whether a host is this machine. Plain HTTP is safe there, and a proxy is of no use."""

import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
