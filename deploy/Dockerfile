# One image for the scheduler, the workers and the job. From the root of the checkout:
#     docker build -f deploy/Dockerfile -t dkernel:0.2.0 .
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /opt/dkernel/
COPY dkernel /opt/dkernel/dkernel
RUN pip install --no-cache-dir "/opt/dkernel[s3,dashboard]"

COPY deploy/job.py /opt/dkernel/job.py
COPY deploy/tls.yaml /etc/dask/tls.yaml

# Compose runs as the owner of the key, whoever that is, so these folders are open to any user.
RUN useradd --uid 1000 dkernel && install -d -m 1777 /data /scratch
ENV HOME=/scratch DASK_TEMPORARY_DIRECTORY=/scratch
USER 1000
WORKDIR /scratch
