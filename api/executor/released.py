"""Where things were in earlier releases. A cache names classes and functions by their modules.

Move nothing that a call can return or name without listing it here.
"""

import io
import pickle
from typing import Any

_REPORT_FILES = ("distribution", "failures", "page", "requests", "summary", "timeline")
_PRESENT_MODULES = {
    "nestor.api.glance": "nestor.api._requests.glance",
    "nestor.api.submitting": "nestor.api._submit.submitting",
    "nestor.simulator.page.charts": "nestor.report.html.charts",
    "nestor.simulator.page.markup": "nestor.report.html.markup",
    **{f"nestor.simulator.report.{file}": f"nestor.report.{file}" for file in _REPORT_FILES},
}
_FIRST_MODULES = {present: first for first, present in _PRESENT_MODULES.items()}


def first_module(module: str) -> str:
    """The name under which a module counts in a fingerprint, wherever it has moved since."""
    return _FIRST_MODULES.get(module, module)


def load_cached(data: bytes) -> Any:
    try:
        return pickle.loads(data)  # for a small result it is several times as quick
    except (ImportError, AttributeError):
        return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_PRESENT_MODULES.get(module, module), name)
