"""The speed-up on this machine's own cores, for the jobs whose speed-up `cores` simulates."""

from benchmarks.cases.cores import JOBS
from benchmarks.harness import Figure, case, duration, normal, timed
from dkernel.engine.threads import limit_threads, thread_count


def measure(name, job, rows, features, target):
    job(normal(20_000, features))
    points, cores = normal(rows, features), thread_count()
    with limit_threads(1):
        one = timed(lambda: job(points))[0]
    many = min(timed(lambda: job(points))[0] for _ in range(3))
    work = f"{name}, {rows:,} × {features}: speed-up on {cores} threads"
    return Figure(work, one / many, target, detail=f"{duration(many)}; one thread {duration(one)}")


for name, (job, features, rows, _, on_16) in JOBS.items():
    case(f"threads/{name}", name, job, rows, features, on_16 / 16 * thread_count())(measure)
