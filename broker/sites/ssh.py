"""Hosts that the user names, reached by ssh."""

import shlex

from nestor.broker.sites.site import Host, Site, for_host

_SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--")
# ssh passes no signal on, but its end closes the command's stdin. The watcher is orphaned at once,
# because a broker kills the children that it does not know.
_TETHER = 'exec 3<&0; ( (read _ <&3; kill $$) >/dev/null 2>&1 & ); exec "$@" </dev/null 3<&-'


class Ssh(Site):
    name = "ssh"

    def __init__(self, hosts: list[str], tethered: bool) -> None:
        super().__init__({}, None)
        self._names = hosts
        self._wrapper = ["/bin/sh", "-c", _TETHER, "sh"] if tethered else []

    def _read_hosts(self) -> list[Host]:
        return [Host(name) for name in dict.fromkeys(self._names)]

    def own_host(self, hostname: str) -> Host | None:
        return super().own_host(hostname) or super().own_host("localhost")

    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        argv = [*self._wrapper, *argv]
        return [
            [*_SSH, host.name, f"exec {shlex.join(for_host(argv, host.name))}"] for host in hosts
        ]


def ssh_site(hosts: list[str], *, tethered: bool = False) -> Site:
    """If `tethered`, a command gets SIGTERM when its ssh, or the stdin of that, comes to an end."""
    return Ssh(hosts, tethered)
