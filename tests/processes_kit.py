"""Fresh interpreters that import this checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pullback

SOURCE = str(Path(pullback.__file__).parents[1])


def start(*arguments, cwd=None, **variables):
    environment = {**os.environ, "PYTHONPATH": SOURCE, "PYTHONDONTWRITEBYTECODE": "1", **variables}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, env=environment, text=True, **pipes)


def finish(process, status=0):
    """The lines that it printed."""
    try:
        shown, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return shown.splitlines()
