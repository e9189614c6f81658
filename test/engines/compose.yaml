# Under emulation, the usual health checks alone would take all of the CPU.
services:
  redis: &rare-checks
    healthcheck:
      interval: 30m
      start_interval: 20s # until the container is first healthy
  worker: *rare-checks
  serve: *rare-checks
