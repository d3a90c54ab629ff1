"""Which hosts and addresses a sandbox may reach. Pure rules: nothing here opens a connection."""

import ipaddress
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urlsplit

from orchestrator.spec.policy import Credential, Network, split_host

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
NAT64, IPV4_COMPATIBLE = ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96")
# Public by the registries, but a cloud's way to its hosts' own services.
HOST_SERVICES = ipaddress.ip_address("168.63.129.16")


def origin(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def literal(host: str) -> Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour or (address.teredo and address.teredo[1])
        if inner or address in NAT64:
            return is_public(inner or ipaddress.IPv4Address(int(address) & 0xFFFFFFFF))
        if address in IPV4_COMPATIBLE or address.is_site_local or address.is_reserved:
            return False
    return address.is_global and not address.is_multicast and address != HOST_SERVICES


class Destinations:
    """Each of the networks, a Run's and a ceiling's, must agree."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self.networks = networks
        self.in_setup = False
        self.max_bytes = min(network.max_bytes for network in networks)
        self.credentials = [credential for network in networks for credential in network.credentials]

    def entries(self, network: Network, with_upstreams: bool = True) -> Iterable[tuple[str, list[int]]]:
        yield from map(split_host, network.allow + network.setup * self.in_setup)
        for credential in network.credentials * with_upstreams:
            host, port = origin(credential.upstream)
            yield host, [port]

    def allows_host(self, host: str, port: int, with_credential: bool = False) -> bool:
        return all(
            any(port in ports and host_matches(name, host) for name, ports in self.entries(network, with_credential))
            for network in self.networks
        )

    def is_named(self, host: str) -> bool:
        return all(any(name != "*" and host_matches(name, host) for name, _ in self.entries(n)) for n in self.networks)

    def allows_address(self, host: str, port: int, address: Address) -> bool:
        """An address that is not public must itself be named; a name that merely leads there is not enough."""

        def names(network: Network) -> bool:
            named = {pattern for pattern, ports in self.entries(network) if port in ports}
            return (
                address in map(literal, named)
                or (host == "localhost" and host in named and address.is_loopback)
                or any(address in ipaddress.ip_network(block) for block in network.addresses)
            )

        return is_public(address) or all(map(names, self.networks))

    def credential_for(self, host: str, port: int, path: str) -> Credential | None:
        """The task speaks plain HTTP to the upstream's host, on port 80 or on the upstream's own."""
        plain = unquote(unquote(path.partition("?")[0])).replace("\\", "/")
        if any(segment.partition(";")[0] == ".." for segment in plain.split("/")):
            return None
        for credential in self.credentials:
            upstream_host, upstream_port = origin(credential.upstream)
            prefix = urlsplit(credential.upstream).path.rstrip("/") + "/"
            if (
                host == upstream_host
                and port in (80, upstream_port)
                and f"{path.partition('?')[0]}/".startswith(prefix)
            ):
                return credential
        return None

    def own_loopback_names(self) -> list[str]:
        """Those that still mean the sandbox itself, since the policy does not open them on the controller's side."""
        hosts = [split_host(entry)[0] for entry in self.networks[0].allow + self.networks[0].setup]
        hosts += [origin(credential.upstream)[0] for credential in self.credentials]
        return [
            name
            for name in ("localhost", "127.0.0.1", "::1")
            if not any(h == name or h.endswith(f".{name}") for h in hosts)
        ]


def host_matches(pattern: str, host: str) -> bool:
    if pattern.startswith("*"):
        return host.endswith(pattern[1:])
    return host == pattern or (literal(host) is not None and literal(host) == literal(pattern))
