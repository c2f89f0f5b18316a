"""dkernel convert"""

from typing import Annotated

from dkernel.cli.options import Data, Job, Reading, option


def convert(
    data: Data,
    out: Annotated[str, option("X.zarr", "Where to write the store.", show_default=False)],
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Convert a table to a zarr store, with its labels and names.

    Commands read a store a block at a time, and need not parse it again. If the conversion is
    interrupted, the same command resumes it.

    \b
    Example:
      dkernel convert points.csv.gz --label species --missing drop --out X.zarr
    """
    from dkernel.cli.inputs import describe_table, read_options
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import store_target
    from dkernel.engine.write import Target
    from dkernel.tables.columns import choose_roles
    from dkernel.tables.convert import convert_table, rehearse_conversion, survey_table
    from dkernel.tables.formats import open_source

    target = store_target(out, [data], job, known_early=True)
    options = read_options(reading, job, "carry")
    with command_session(job) as report:
        source = open_source(data, options)
        roles = choose_roles(source, options)
        if job.dry_run:
            describe_table(report, table := survey_table(source, roles, options))
            return rehearse_conversion(table)
        table = convert_table(source, roles, options, Target(target, job.overwrite))
        describe_table(report, table)
        report.say(f"Wrote {target}", out=str(target))
