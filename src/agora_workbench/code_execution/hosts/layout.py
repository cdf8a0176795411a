"""Where a machine keeps sessions' files and snapshots."""

from .files import SessionFiles
from .interface import KernelPlan
from .snapshots import SnapshotStore


class Layout:
    """It is the same on every node, so paths in a snapshot stay true when it moves."""

    def __init__(self, plan: KernelPlan) -> None:
        self.files = SessionFiles(plan.state_dir / "sandboxes", plan.outputs_dir)
        self.snapshots = SnapshotStore(plan.state_dir / "snapshots")
