"""`agora-workbench skill`: the same as `agora-workbench-deploy skill`."""

from ..deployment.cli import configure_skill as configure
from .deploy import run

__all__ = ["configure", "run"]
