"""Which hosts, ports and addresses a job may reach. Nothing here touches the network."""
from __future__ import annotations

import ipaddress
import re
from typing import Any, Iterable, Union

Address = Union[ipaddress.IPv4Address, ipaddress.IPv6Address]

HOST_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}")
NAT64 = ipaddress.ip_network("64:ff9b::/96")
GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Not public, although some versions of ipaddress say so. The last is a cloud's agent on the host.
SPECIAL = [ipaddress.ip_network(text) for text in ("192.0.0.0/24", "2002::/16", "168.63.129.16/32")]


class Denied(Exception):
    """The reason why a destination is refused."""


def parse_address(text: str) -> Address | None:
    """Gives an IPv4 address as such, even if it comes wrapped in an IPv6 one."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, ipaddress.IPv6Address) else address


def is_public(address: Address) -> bool:
    if address in NAT64:
        return is_public(ipaddress.IPv4Address(int(address) & 0xFFFFFFFF))
    if address.version == 6 and address not in GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in special for special in SPECIAL)


def canonical(host: str) -> str:
    address = parse_address(host)
    return str(address) if address else re.sub(r"\.\Z", "", host.lower())


class Rules:
    def __init__(self, rules: list[dict[str, Any]]) -> None:
        self._names = [(rule["name"], rule["ports"]) for rule in rules if "name" in rule]
        self._ranges = [(ipaddress.ip_network(rule["range"]), rule["ports"]) for rule in rules if "range" in rule]

    def check(self, host: str, port: int) -> None:
        """Raises Denied unless the host is listed. Call it before DNS, so that other names never reach a resolver."""
        address = parse_address(host)
        if not (self._lists_address(address, port) if address else self._lists_name(host, port)):
            raise Denied("not in allowed_hosts")

    def usable(self, resolved: Iterable[str], port: int) -> list[str]:
        """Keeps the addresses of an allowed host that are public, or listed themselves."""
        kept = []
        for address in map(parse_address, resolved):
            if address and (is_public(address) or self._lists_address(address, port)):
                kept.append(str(address))
        if not kept:
            raise Denied("resolves to a private address that is not in allowed_hosts")
        return kept

    def _lists_address(self, address: Address, port: int) -> bool:
        return any(address in network and port in ports for network, ports in self._ranges)

    def _lists_name(self, host: str, port: int) -> bool:
        return len(host) <= 253 and HOST_NAME.fullmatch(host) is not None and any(
            port in ports and (host.endswith(name[1:]) if name[0] == "*" else host == name)
            for name, ports in self._names
        )
