import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import config_fields


class Command:
    """The installed `agora-workbench` program, run in a folder of its own."""

    program = str(Path(sys.executable).with_name("agora-workbench"))

    def __init__(self, folder):
        self.folder = folder

    def settings(self, **fields):
        file = self.folder / "workbench.yaml"
        file.write_text(json.dumps(config_fields(self.folder, **fields), indent=2))
        return file

    def __call__(self, *arguments, env=None, stdin=""):
        command = [self.program, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, env=os.environ | (env or {}), input=stdin, capture_output=True, text=True
        )

    def refusal(self, *arguments, **options):
        """The one message of a command that must fail."""
        done = self(*arguments, **options)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        assert "Traceback" not in done.stderr
        messages = done.stderr.split("error: ", 1)
        assert len(messages) == 2, done.stderr
        return messages[1]


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)
