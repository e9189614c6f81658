# Under emulation, the usual health checks alone would take all of the CPU.
# Docker 25 and later still checks often until a container is first healthy.
services:
  redis: &rare-checks
    healthcheck:
      interval: 30m
  worker: *rare-checks
  serve: *rare-checks
