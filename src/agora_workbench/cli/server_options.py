"""The options that say which code server a command means. `workbench_file.load_server` reads them."""

import argparse

FILE_HELP = "a workbench.yaml or its folder (default: ./workbench.yaml, else a ready-made server named python)"


def add_server_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="the server's name")
    for flag, destination, metavar, purpose in (
        ("--with", "packages", "PKG", "add a dependency"),
        ("--tools", "tools", "PATH", "add a Python file, folder or package whose functions become tools"),
        ("--data", "data", "DIR", "add a folder to the data catalog"),
    ):
        parser.add_argument(flag, dest=destination, action="append", metavar=metavar, help=f"{purpose} (repeatable)")
