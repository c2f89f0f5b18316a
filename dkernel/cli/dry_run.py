"""--dry-run: the report of the passes that the engine planned while it rehearsed a command."""

from dataclasses import asdict

from dkernel.cli.report import Report
from dkernel.engine.limits import readable_size
from dkernel.engine.rehearsal import Plan
from dkernel.tables.messages import counted


def describe_plan(report: Report, plan: Plan, threads: int) -> None:
    passes = list(plan.passes.values())
    report.say("Dry run: nothing was written.", dry_run=True, steps=list(map(asdict, passes)))
    report.table(
        ["pass", "runs", "tasks", "memory a task"],
        [(each.name, each.runs, each.tasks, readable_size(each.task_bytes)) for each in passes],
    )
    runs = sum(each.runs for each in passes)
    tasks = sum(each.tasks for each in passes)
    report.say(
        f"In all: {counted(runs, 'run')}, {counted(tasks, 'task')}", passes=runs, tasks=tasks
    )
    working = max((each.task_bytes * min(threads, each.widest) for each in passes), default=0)
    memory = int(plan.resident_bytes + plan.kept_bytes + working)
    report.say(
        f"Memory: about {readable_size(memory)} a worker of {counted(threads, 'thread')}",
        worker_bytes=memory,
        threads=threads,
    )
    if plan.output_bytes is None:
        report.say("Output: none", output_bytes=None)
    else:
        size = int(plan.output_bytes)
        report.say(f"Output: about {readable_size(size)}", output_bytes=size)
