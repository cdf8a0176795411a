"""A sandbox's folders, and walking them without trusting what a session put there."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SandboxFolders:
    """Seen at the same paths inside the sandbox. All lie in `root`, except perhaps `outputs`."""

    root: Path
    work: Path
    tmp: Path
    outputs: Path
    branches: Path
    inputs: Path
    packages: Path
