# A scheduler and two workers with TLS, on a network of their own. From this folder:
#     ../certificates.sh tls
#     export DKERNEL_USER="$(id -u)"
#     docker compose run --build --rm job
#     docker compose down
name: dkernel

x-dkernel: &dkernel
  image: dkernel:0.2.0
  pull_policy: never
  user: ${DKERNEL_USER:?set DKERNEL_USER to the owner of tls/tls.key}
  environment:
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
  volumes:
    - ./tls:/etc/dkernel/tls:ro
    - data:/data

services:
  scheduler:
    <<: *dkernel
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    command: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, ":8787"]
    ports:
      - 127.0.0.1:8787:8787 # The dashboard has no login, so only this machine may reach it.

  worker:
    <<: *dkernel
    command: [dask, worker, --nthreads, "1", --memory-limit, 2GB, --no-dashboard]
    depends_on: [scheduler]
    restart: on-failure
    deploy:
      replicas: 2

  job:
    <<: *dkernel
    command: [python, /opt/dkernel/job.py, /data]
    depends_on: [worker]
    profiles: [job]

volumes:
  data:
