"""Run a program from the project's own environment, which is set up when it has to be.

python3 run.py dkernel approximate sample:digits
python3 run.py pytest
"""

import json
import os
import sys

ROOT = os.path.dirname(os.path.abspath(__file__))
ENVIRONMENT = os.path.join(ROOT, ".venv")
PROGRAMS = os.path.join(ENVIRONMENT, "Scripts" if os.name == "nt" else "bin")
#: What the last install that succeeded was made from.
RECORD = os.path.join(ENVIRONMENT, "dkernel-install.json")
TEST_TOOLS = ("pytest", "ruff", "mypy", "lint-imports")


def extras_for(command: list[str]) -> set[str]:
    needed = {
        "test": command[0] in TEST_TOOLS,
        "bench": command[1:3] == ["-m", "benchmarks"],
        "plot": any(word.partition("=")[0] == "--plot" for word in command),
        "s3": any("s3://" in word for word in command),
    }
    return {extra for extra in needed if needed[extra]}


def install(extras: set[str]) -> None:
    import compileall
    import subprocess

    python = os.path.join(PROGRAMS, "python")
    project = ROOT + (f"[{','.join(sorted(extras))}]" if extras else "")
    steps = [[python, "-m", "pip", "install", "--quiet", "--compile", "--editable", project]]
    if not any(os.path.exists(os.path.join(PROGRAMS, pip)) for pip in ("pip", "pip.exe")):
        steps.insert(0, [sys.executable, "-m", "venv", ENVIRONMENT])
    print(f"Installing dkernel into {ENVIRONMENT}. This takes a minute or two.", file=sys.stderr)
    for step in steps:
        # Standard output is kept for the program's results.
        if subprocess.call(step, stdout=sys.stderr):
            sys.exit(f"This failed: {' '.join(step)}")
    # pip compiles the dependencies, but not an editable project.
    compileall.compile_dir(os.path.join(ROOT, "dkernel"), quiet=2)


def prepare(extras: set[str]) -> None:
    with open(os.path.join(ROOT, "pyproject.toml"), encoding="utf-8") as file:
        source = [ROOT, file.read()]
    try:
        with open(RECORD, encoding="utf-8") as file:
            last_source, last_extras = json.load(file)
    except (OSError, ValueError):
        last_source, last_extras = None, []
    if last_source != source or not extras.issubset(last_extras):
        extras = extras.union(last_extras)
        install(extras)
        with open(RECORD, "w", encoding="utf-8") as file:
            json.dump([source, sorted(extras)], file)


def main(command: list[str]) -> None:
    if not command or command[0].startswith("-"):
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036 (nothing has checked it yet)
        sys.exit(f"dkernel needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    prepare(extras_for(command))
    os.environ["PATH"] = PROGRAMS + os.pathsep + os.environ.get("PATH", "")
    program = os.path.join(PROGRAMS, command[0])
    try:
        if os.name == "nt":  # where exec returns to the shell before the program has ended
            import subprocess

            sys.exit(subprocess.call([program, *command[1:]]))
        os.execv(program, [program, *command[1:]])
    except FileNotFoundError:
        sys.exit(f"There is no program {command[0]!r} in {PROGRAMS}.")


if __name__ == "__main__":
    main(sys.argv[1:])
