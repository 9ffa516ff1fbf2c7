"""Set up a private environment beside this file, then open the app or run the tests.

python tasks.py app [options of cardiotrack serve]
python tasks.py test [options of pytest]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

TASKS = {
    "app": (".", ["cardiotrack", "serve", "--show"]),
    "test": (
        ".[test]",
        ["pytest", "--numprocesses", "auto", "--maxprocesses", "4", "--dist", "worksteal"],
    ),
}


def run(program: str, *arguments: str) -> None:
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    # The test workers already fill the cores.
    environment = {**os.environ, "PATH": path, "OMP_NUM_THREADS": "1"}
    command = [str(PROGRAMS / program), *arguments]
    if status := subprocess.call(command, cwd=ROOT, env=environment):
        sys.exit(status)


def main(task: str = "", *options: str) -> None:
    if task not in TASKS:
        sys.exit(__doc__)
    requirement, command = TASKS[task]
    if not PROGRAMS.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    run("pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", requirement)
    run(*command, *options)


if __name__ == "__main__":
    main(*sys.argv[1:])
