"""Chooses the one address that a broker binds and tells its peers."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network

import psutil

from nestor.protocol.errors import RefusedError

LOOPBACK = "127.0.0.1"
_PEERS_TRIED = 3  # each may cost a name lookup that times out


def choose_address(interface: str | None, peers: Sequence[str]) -> str:
    """An IPv4 address of this host: on `interface`, a name or a CIDR, or else one for `peers`."""
    own = _own_addresses()
    if interface is not None:
        return _address_on(interface, own)
    reachable = [address for _, address in own if not IPv4Address(address).is_loopback]
    # Many distributions map the hostname to loopback, and a stale entry may name another host.
    if (address := _resolve(socket.gethostname())) in reachable:
        return address
    for peer in peers[:_PEERS_TRIED]:
        if (address := _source_toward(peer)) in reachable:
            return address
    return reachable[0] if reachable else LOOPBACK


def _own_addresses() -> list[tuple[str, str]]:
    """The name and address of each interface that is up, those with a carrier first.

    One without may be cut off only for now, and a broker keeps its address for good.
    """
    flags = {name: state.flags.split(",") for name, state in psutil.net_if_stats().items()}
    own = [
        (name, address.address)
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if address.family == socket.AF_INET and "up" in flags.get(name, ["up"])
    ]
    return sorted(own, key=lambda each: "running" not in flags.get(each[0], ["running"]))


def _address_on(interface: str, own: list[tuple[str, str]]) -> str:
    try:
        network = IPv4Network(interface, strict=False)
        matches = [address for _, address in own if IPv4Address(address) in network]
    except ValueError:
        matches = [address for name, address in own if name == interface]
    if not matches:
        choices = ", ".join(f"{name} ({address})" for name, address in own)
        raise RefusedError(
            f"{socket.gethostname()} has no IPv4 address on {interface!r:.60}; "
            f"give --interface one of {choices}"
        )
    return matches[0]


def _resolve(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError):
        return ""


def _source_toward(peer: str) -> str:
    """The address that the routing table would send from. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        if (address := _resolve(peer)) and probe.connect_ex((address, 9)) == 0:
            return str(probe.getsockname()[0])
    return ""
