"""`agora-workbench deploy`: the same as `agora-workbench-deploy`."""

import argparse

from ..deployment.cli import configure

__all__ = ["configure", "run"]


def run(args: argparse.Namespace) -> int:
    return args.action(args)
