"""The systems that Nestor can start inside, one file each. site.py has what they share."""

import os
from collections.abc import Mapping

from nestor.broker.sites import flux, grid_engine, lsf, pbs, slurm
from nestor.broker.sites.site import Host, Site, limit_node
from nestor.broker.sites.ssh import ssh_site

__all__ = ["Host", "Site", "detect", "limit_node", "ssh_site"]


def detect(environ: Mapping[str, str] = os.environ) -> Site | None:
    """The allocation that encloses this process, if there is one."""
    # Flux is often run inside another system, and Slurm sites often imitate PBS's variables.
    for system in (flux, slurm, pbs, lsf, grid_engine):
        site: Site | None = system.detect(environ)
        if site is not None:
            return site
    return None
