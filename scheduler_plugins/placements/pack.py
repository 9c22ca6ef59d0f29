"""The default placement."""

from nestor.scheduler_plugins import Draft, Placement, View, Waiting


class Pack(Placement):
    """Fill used nodes first, keeping whole nodes free."""

    def place(self, draft: Draft, job: Waiting, view: View) -> None:
        draft.fill()
