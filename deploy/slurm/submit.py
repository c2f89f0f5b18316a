"""The job of ../job.py on SLURM, with TLS. Run it where every node sees this Python and FOLDER.

python deploy/slurm/submit.py /shared/results --interface ib0 --queue compute
"""

import sys
import tempfile
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import job


def main():
    parser = job.arguments(__doc__)
    parser.add_argument("--interface", required=True, help="of the private network, such as ib0")
    parser.add_argument("--queue")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cores", type=int, default=8, help="of each job, with 2 GB for each")
    options = parser.parse_args()
    with (
        # The workers read their keys here, so the nodes see it, but other users do not.
        tempfile.TemporaryDirectory(dir=Path.home(), prefix=".dkernel-") as keys,
        SLURMCluster(
            queue=options.queue,
            cores=options.cores,
            processes=1,
            memory=f"{2 * options.cores}GB",
            walltime="01:00:00",
            interface=options.interface,
            security=True,
            shared_temp_directory=keys,
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
        Client(cluster),
    ):
        cluster.scale(jobs=options.jobs)
        job.run(options.folder, options.rows)


if __name__ == "__main__":
    main()
