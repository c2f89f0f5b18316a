"""The speed-up on this machine's own cores, for the jobs whose speed-up `cores` simulates."""

from benchmarks.cases.cores import JOBS
from benchmarks.harness import Figure, case, duration, normal, timed
from dkernel.engine.threads import limit_threads, thread_count


def measure(name, job, rows, features, target):
    points, cores = normal(rows, features), thread_count()

    def best(threads):
        with limit_threads(threads):
            return min(timed(lambda: job(points))[0] for _ in range(3))

    one, many = best(1), best(None)
    work = f"{name}, {rows:,} × {features}: speed-up on {cores} threads"
    return Figure(work, one / many, target, detail=f"{duration(many)}; one thread {duration(one)}")


for name, (job, features, rows, _, on_16) in JOBS.items():
    case(f"threads/{name}", name, job, rows, features, on_16 / 16 * thread_count())(measure)
