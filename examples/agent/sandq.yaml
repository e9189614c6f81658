# Sandboxes for coding agents: a container for each session, and a way out only to package and git hosts.
#
#   worker build --config examples/agent/sandq.yaml agent
#   enqueue run --config examples/agent/sandq.yaml --sandbox agent --scope execution --language sh -c 'pip download six'
sandboxes:
  agent:
    docker_path: ../../images/agent
    # build_args: {AGENT_CLIS: "@anthropic-ai/claude-code @openai/codex"}
    scope: session
    timeout_seconds: 3600
    max_output_bytes: 8MiB
    spares: 1
    # Files in /tmp and $HOME count as memory.
    budget: &budget {cpu: 0, memory_bytes: 8GiB, pids: 4096, scratch_bytes: 2GiB}
    home_bytes: 4GiB
    network_policy: allowlist
    allowed_hosts: &hosts # for Go, add the hosts of go env GOPROXY and GOSUMDB
      - pypi.org:443
      - files.pythonhosted.org:443
      - registry.npmjs.org:443
      - registry.yarnpkg.com:443
      - index.crates.io:443
      - static.crates.io:443
      - github.com:443
      - api.github.com:443
      - codeload.github.com:443
      - "*.githubusercontent.com:443"
      - gitlab.com:443
    # To let jobs use a key that they never see, list its host above, and:
    # credentials: [{env: GH_TOKEN, host: api.github.com}]
    # To keep each session's files on the host:
    # workspace: {path: ./work, per_scope: true}

  browser:
    docker_path: ../../images/browser
    scope: session
    timeout_seconds: 3600
    max_output_bytes: 8MiB
    spares: 0
    budget: *budget
    home_bytes: 4GiB
    shm_bytes: 1GiB
    network_policy: allowlist
    allowed_hosts: *hosts
