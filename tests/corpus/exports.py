"""Runs exported modules. As a script, it does so for a folder of jobs, where `pullback` cannot be imported."""

import contextlib
import pickle
import sys
import warnings
from pathlib import Path


def run(text, name, args, kwargs, dy):
    """The result and the gradients."""
    names = {"__name__": "exported"}
    exec(compile(text, f"{name}.py", "exec"), names)
    y, back = names[name](*args, **kwargs)
    return y, back(dy)


if __name__ == "__main__":
    sys.modules["pullback"] = None
    for job in Path(sys.argv[1]).glob("*.job"):
        with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
            try:
                found = run(*pickle.loads(job.read_bytes()))[1]
            except Exception as error:
                found = repr(error)
        job.with_suffix(".result").write_bytes(pickle.dumps(found))
