"""Hosts that the user names, reached by ssh."""

import shlex

from nestor.broker.sites.site import Host, Site, for_host

_SSH = ("ssh", "-n", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--")


class Ssh(Site):
    name = "ssh"

    def own_host(self, hostname: str) -> Host | None:
        return super().own_host(hostname) or super().own_host("localhost")

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        return [
            [*_SSH, host.name, f"exec {shlex.join(for_host(argv, host.name))}"] for host in hosts
        ]


def ssh_site(hosts: list[str]) -> Site:
    return Ssh({}, None, [Host(name) for name in dict.fromkeys(hosts)])
