"""The plugin interface, and the built-in schedulers, placements and predictors.

These names are all that a plugin needs; docs/plugins.md explains them.
"""

from nestor.resources.draft import Draft
from nestor.scheduler_plugins.interface import Deny, Grant, Placement, Predictor, Queue, Scheduler
from nestor.scheduler_plugins.jobs import Demand, Running, Waiting
from nestor.scheduler_plugins.view import View

__all__ = [
    "Demand",
    "Deny",
    "Draft",
    "Grant",
    "Placement",
    "Predictor",
    "Queue",
    "Running",
    "Scheduler",
    "View",
    "Waiting",
]
