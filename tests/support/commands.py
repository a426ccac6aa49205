"""Run the `darkroast` command, in this process where that is enough."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "darkroast"]  # for tests that need a real process


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


def darkroast(*arguments):
    from darkroast.cli.main import run

    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = run([str(argument) for argument in arguments])
    return Finished(status, stdout.getvalue(), stderr.getvalue())
