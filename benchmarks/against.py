"""Time dkernel's side of each race beside that of another checkout, and print the slowest first.

    git worktree add ../before 8f6f194
    python -m benchmarks.against ../before 'matrices/*'

Each version runs its cases in a process of its own, and the two take turns at every race.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import pkgutil
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.__main__ import let_peers_run_at_their_best

#: Turns go on for so many seconds, within these bounds on their number.
SECONDS, FEWEST_TURNS, MOST_TURNS = 1.0, 3, 40


def serve(checkout, patterns, pipe):
    sys.path.insert(0, str(checkout))
    del sys.modules["benchmarks"]
    harness = importlib.import_module("benchmarks.harness")

    def race(work, ours, peers, target, check, scale=None, warm=None, grace=0):
        result = (warm or ours)()
        with contextlib.suppress(Exception):  # A case may keep what its check was given.
            check(result, result)
        pipe.send(work)
        while pipe.recv():
            pipe.send(harness.timed(ours)[0])
        return harness.Figure(work, 1, 1)

    harness.race = race
    for module in pkgutil.iter_modules([str(checkout / "benchmarks" / "cases")]):
        if any(module.name.startswith(pattern.partition("/")[0]) for pattern in patterns):
            importlib.import_module(f"benchmarks.cases.{module.name}")
    pipe.send([name for name in harness.CASES if any(fnmatch(name, each) for each in patterns)])
    while name := pipe.recv():
        try:
            harness.CASES[name]()
        except Exception as error:  # such as for want of a peer's result, after its race
            print(f"{name} ended early: {error!r}", file=sys.stderr)
        pipe.send(None)


def shared_races(name, pipes):
    """Bring both sides to each race that they have in common, if one's case has only more."""
    for pipe in pipes:
        pipe.send(name)
    works = [pipe.recv() for pipe in pipes]
    while any(works):
        if works[0] == works[1]:
            yield works[0]
        for side in (0, 1) if works[0] == works[1] else (0 if works[0] else 1,):
            pipes[side].send(False)
            works[side] = pipes[side].recv()


def best_times(pipes):
    times, start = ([], []), time.perf_counter()
    for turn in range(MOST_TURNS):
        if turn >= FEWEST_TURNS and time.perf_counter() - start > SECONDS:
            break
        for side in (turn % 2, 1 - turn % 2):
            pipes[side].send(True)
            times[side].append(pipes[side].recv())
    return map(min, times)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.against", description=__doc__)
    parser.add_argument("checkout", type=Path, help="the folder that holds the other dkernel/")
    parser.add_argument("patterns", nargs="+", help="cases to run, such as 'neighbors/*'")
    options = parser.parse_args()
    let_peers_run_at_their_best()
    context, pipes = multiprocessing.get_context("spawn"), []
    for checkout in Path(__file__).parents[1], options.checkout.resolve():
        near, far = context.Pipe()
        context.Process(target=serve, args=(checkout, options.patterns, far)).start()
        far.close()
        pipes.append(near)
    rows, (ours, theirs) = [], (pipe.recv() for pipe in pipes)
    for name in filter(theirs.__contains__, ours):
        for work in shared_races(name, pipes):
            now, before = (1000 * seconds for seconds in best_times(pipes))
            line = f"| {name}: {work} | {now / before:.2f} | {now:.4g} ms | {before:.4g} ms |"
            print(line, file=sys.stderr)
            rows.append((now / before, line))
    for pipe in pipes:
        pipe.send(None)
    print("| Work | Time over the other's | This checkout | The other |\n|---|---|---|---|")
    print(*(line for _, line in sorted(rows, reverse=True)), sep="\n")


if __name__ == "__main__":
    main()
