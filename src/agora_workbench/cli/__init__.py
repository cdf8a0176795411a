"""The `agora-workbench` command. Each subcommand is a module here with `configure(parser)` and `run(args)`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import exit_status

__all__ = ["main"]

# Only the chosen command's module is imported, which keeps `--help` and start-up quick.
_COMMANDS = {
    "serve": "Serve a workbench.yaml, or a ready-made Python server",
    "run": "Run code through an MCP client, and save its figures",
    "init": "Write a small working server into a folder",
    "warm": "Build the environment and fetch the assets, without serving",
    "doctor": "Report what this machine supports, and how to mend what it lacks",
    "catalog": "Index or search the data catalog",
    "connect": "Serve a router, gateway or dispatcher from YAML",
    "ui": "Serve the standalone activity page",
    "deploy": "Write deployment files",
    "skill": "Install the skill that teaches a coding agent to build servers",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = _parser(chosen=arguments[0] if arguments else None)
    args = parser.parse_args(arguments)
    if args.handler is None:
        parser.print_help(sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and output can hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    return exit_status(lambda: args.handler(args))


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="agora-workbench", description="Give an AI agent a scientist's tools and data, over MCP."
    )
    parser.set_defaults(handler=None)
    parser.add_argument("--version", action="version", version=_version() if chosen == "--version" else "")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.")
        if name == chosen:
            module = import_module(f".{name}", __name__)
            module.configure(command)
            command.set_defaults(handler=module.run)
    return parser


def _version() -> str:
    from importlib.metadata import version

    return f"agora-workbench {version('agora-workbench')}"
