"""Run dkernel and its peers side by side, and print the ratios, worst first."""

import argparse
import fnmatch
import importlib
import json
import os
import pkgutil
import sys
from dataclasses import asdict
from pathlib import Path


def let_peers_run_at_their_best():
    """OpenBLAS reads these when it is loaded, so this comes before NumPy's import."""
    cpu = Path("/proc/cpuinfo")
    avx2_only = os.environ.get("NUMBA_CPU_NAME") == "haswell"
    if cpu.exists() and "avx2" in (flags := cpu.read_text()):
        wide = "avx512f" in flags and not avx2_only
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if wide else "Haswell"
        os.environ.pop("OPENBLAS_L2_SIZE", None)


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def amount(figure, value):
    return number(value) + (figure.unit if figure.unit in ("×", "%", "") else f" {figure.unit}")


def target(figure):
    return f"{'≤' if figure.at_most else '≥'} {amount(figure, figure.target)}"


def line(figure):
    work = ", ".join(filter(None, [figure.work, figure.column]))
    measured = amount(figure, figure.value) + (" **missed**" if figure.margin < 1 else "")
    return f"| {work} | {measured} | {target(figure)} | {figure.detail} |"


def grid(figures):
    """A row for each work, with misses in bold."""
    targets = {figure.column: target(figure) for figure in figures}
    rows = {"Work": {name: name for name in targets}, "---": dict.fromkeys(targets, "---")}
    rows["Target"] = targets
    for figure in sorted(figures, key=lambda figure: figure.margin):
        text = amount(figure, figure.value)
        cells = rows.setdefault(figure.work, {})
        cells[figure.column] = f"**{text}**" if figure.margin < 1 else text
    for work, cells in rows.items():
        yield f"| {' | '.join([work, *(cells.get(name, '') for name in targets)])} |"


def tables(figures):
    if single := [figure for figure in figures if not figure.column]:
        print("| Work | Measured | Target | Detail |\n|---|---|---|---|")
        print(*map(line, sorted(single, key=lambda figure: figure.margin)), "", sep="\n")
    if several := [figure for figure in figures if figure.column]:
        print(*grid(several), "", sep="\n")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="cases to run, such as 'neighbors/*' (all)")
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--record", type=Path, help="a folder that keeps each case's last figures")
    parser.add_argument("--table", action="store_true", help="print the recorded figures")
    parser.add_argument("--chart", type=Path, help="draw the races in this file")
    options = parser.parse_args()
    let_peers_run_at_their_best()
    from benchmarks.harness import CASES, Figure

    for module in pkgutil.iter_modules([str(Path(__file__).parent / "cases")]):
        importlib.import_module(f"benchmarks.cases.{module.name}")
    patterns = options.patterns or ["*"]
    names = [name for name in CASES if any(fnmatch.fnmatch(name, each) for each in patterns)]
    if options.list:
        return print(*names, sep="\n")
    figures = {}
    for name in names:
        record = options.record and options.record / f"{name.replace('/', '--')}.json"
        if options.table:
            saved = json.loads(record.read_text()) if record.exists() else []
            figures[name] = [Figure(**fields) for fields in saved]
            continue
        result = CASES[name]()
        result = result if isinstance(result, list) else [result]
        print(*map(line, result), sep="\n", file=sys.stderr)
        figures[name] = result
        if record:
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps([asdict(figure) for figure in result], default=float))
    tables([figure for each in figures.values() for figure in each])
    if options.chart:
        from benchmarks.chart import draw

        draw(figures, options.chart)
    from threadpoolctl import threadpool_info

    for pool in threadpool_info():
        print(*(pool.get(key) for key in ("prefix", "version", "architecture", "num_threads")))


if __name__ == "__main__":
    main()
