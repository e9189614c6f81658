version: "2"

run:
  build-tags: [browser, long, chaos, engines, cluster]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        one-package-speaks-to-docker:
          files: ["!**/internal/engine/docker/**"]
          deny:
            - pkg: github.com/docker/docker
              desc: only internal/engine/docker talks to Docker
        the-pool-knows-no-queue:
          files: ["**/limits/**", "**/jobs/**", "**/sandbox/**", "**/internal/engine/**", "**/internal/judge/**", "**/internal/fleet/**", "**/warmpool/**", "**/pool/**"]
          deny:
            - pkg: github.com/redis/go-redis
              desc: these packages work without Redis
    nolintlint:
      require-explanation: true
  exclusions:
    presets: [std-error-handling] # unchecked Close and Print

formatters:
  enable: [gofmt]
