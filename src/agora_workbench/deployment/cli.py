"""`agora-workbench-deploy`: write deployment files, or install the agent skill."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import ConfigError, exit_status
from .files import read_tree, write_files
from .project import Project, find_project
from .scaffold import FOLDERS, scaffold

__all__ = ["available_skills", "init", "install_skill", "main"]

SKILLS = Path(__file__).parent / "skills"

_NEXT_STEPS = {
    "docker": "cd {} && cp .env.example .env, set AGORA_AUTH in it, then: docker compose up --build",
    "azure": "{}/deploy.sh RESOURCE_GROUP ENTRA_CLIENT_ID  (it builds the docker target's image)",
    "activity-ui": "cd {} && cp .env.example .env, fill it in, then: docker compose up --build",
    "kubernetes": "push the docker target's image, then follow {}/values.yaml",
}


def init(
    target: str = "all", output_dir: Path | str = "deployment", *, force: bool = False, server: Path | str | None = None
) -> list[str]:
    """Write the files of `target` for `server` (default: the one in the working folder), and return their paths.

    Raises `FileExistsError`, having written nothing, if one of them exists and `force` is not set.
    """
    return _write(target, find_project(server), Path(output_dir), force)


def available_skills() -> list[str]:
    """The names that `install_skill` takes."""
    return sorted(path.parent.name for path in SKILLS.glob("*/SKILL.md"))


def install_skill(name: str = "agora-workbench", output_dir: Path | str = "skills", force: bool = False) -> list[str]:
    """Copy a skill into `output_dir/name`, and return its files' paths. Raises `FileExistsError` as `init` does."""
    if name not in available_skills():
        raise ConfigError(f"There is no skill {name!r}. Choose from: {', '.join(available_skills())}.")
    return write_files(Path(output_dir).expanduser() / name, read_tree(SKILLS / name), force=force)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line. A failure ends the process with one message and status 1."""
    parser = argparse.ArgumentParser(prog="agora-workbench-deploy", description=__doc__)
    configure(parser)
    args = parser.parse_args(argv)
    if status := exit_status(lambda: args.action(args)):
        sys.exit(status)
    return 0


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    command = commands.add_parser("init", help="Write Docker, Kubernetes and Azure files for a server")
    command.add_argument("--target", choices=[*FOLDERS, "all"], default="all", help="what to write (default: all)")
    command.add_argument(
        "--server",
        metavar="FILE",
        help="a workbench.yaml or a Python program (default: the one in this folder, else the ready-made server)",
    )
    _add_output_options(command, "deployment")
    command.set_defaults(action=_run_init)
    configure_skill(commands.add_parser("skill", help="Install the skill that teaches an agent to use the workbench"))


def configure_skill(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", default="agora-workbench", help="the skill (default: agora-workbench)")
    parser.add_argument("--list", action="store_true", help="list the skills instead")
    _add_output_options(parser, "skills")
    parser.set_defaults(action=_run_skill)


def _add_output_options(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "-o", "--output-dir", metavar="DIR", default=default, help=f"where to write (default: {default})"
    )
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def _write(target: str, project: Project, output_dir: Path, force: bool) -> list[str]:
    output_dir = output_dir.expanduser()
    return write_files(output_dir, scaffold(target, project, output_dir), force=force)


def _run_init(args: argparse.Namespace) -> int:
    project = find_project(args.server)
    written = _write(args.target, project, Path(args.output_dir), args.force)
    print(
        f"Wrote {len(written)} files for {project.file or 'the ready-made server, as there is no workbench.yaml here'}:"
    )
    print(*(f"  {path}" for path in written), "\nNext:", sep="\n")
    for target in FOLDERS if args.target == "all" else [args.target]:
        print(f"  {target}: {_NEXT_STEPS[target].format(shlex.quote(str(Path(args.output_dir, FOLDERS[target]))))}")
    for warning in project.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return 0


def _run_skill(args: argparse.Namespace) -> int:
    if args.list:
        print(*available_skills(), sep="\n")
    else:
        print("Wrote:", *install_skill(args.name, args.output_dir, args.force), sep="\n  ")
    return 0


if __name__ == "__main__":
    sys.exit(main())
