"""The default placement."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nestor.scheduler_plugins.interface import Placement

if TYPE_CHECKING:  # the view imports this module, to know when it can do without a draft
    from nestor.scheduler_plugins import Draft, View, Waiting


class Pack(Placement):
    """Fill used nodes first, keeping whole nodes free."""

    def place(self, draft: Draft, job: Waiting, view: View) -> None:
        draft.fill()
