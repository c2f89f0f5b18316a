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


def line(figure):
    unit = figure.unit if figure.unit in ("×", "%", "") else f" {figure.unit}"
    target = f"{'≤' if figure.at_most else '≥'} {number(figure.target)}{unit}"
    measured = f"{number(figure.value)}{unit}" + (" **missed**" if figure.margin < 1 else "")
    return f"| {figure.work} | {measured} | {target} | {figure.detail} |"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="cases to run, such as 'neighbors/*' (all)")
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--record", type=Path, help="a folder that keeps each case's last figures")
    parser.add_argument("--table", action="store_true", help="print the recorded figures")
    options = parser.parse_args()
    let_peers_run_at_their_best()
    from benchmarks.harness import CASES, Figure

    for module in pkgutil.iter_modules([str(Path(__file__).parent / "cases")]):
        importlib.import_module(f"benchmarks.cases.{module.name}")
    patterns = options.patterns or ["*"]
    names = [name for name in CASES if any(fnmatch.fnmatch(name, each) for each in patterns)]
    if options.list:
        return print(*names, sep="\n")
    figures = []
    for name in names:
        record = options.record and options.record / f"{name.replace('/', '--')}.json"
        if options.table:
            saved = json.loads(record.read_text()) if record.exists() else []
            figures += [Figure(**fields) for fields in saved]
            continue
        result = CASES[name]()
        result = result if isinstance(result, list) else [result]
        print(*map(line, result), sep="\n", file=sys.stderr)
        figures += result
        if record:
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps([asdict(figure) for figure in result], default=float))
    print("| Work | Measured | Target | Detail |\n|---|---|---|---|")
    print(*map(line, sorted(figures, key=lambda figure: figure.margin)), sep="\n")
    from threadpoolctl import threadpool_info

    for pool in threadpool_info():
        print(*(pool.get(key) for key in ("prefix", "version", "architecture", "num_threads")))


if __name__ == "__main__":
    main()
