# Tools for a coding agent. The sandbox sets the user, and makes the root read-only.
ARG DISTRO_IMAGE=debian:trixie-slim
FROM ${DISTRO_IMAGE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      build-essential ca-certificates curl gh git jq less nodejs npm patch pkg-config procps \
      python-is-python3 python3 python3-dev python3-pip python3-venv ripgrep unzip xz-utils \
 && rm -rf /var/lib/apt/lists/*

# A job's own installs go to its $HOME, so they cannot break the system's Python.
RUN printf '[global]\nbreak-system-packages = true\ndisable-pip-version-check = true\n' >/etc/pip.conf \
 && git config --system safe.directory '*' \
 && git config --system user.name agent \
 && git config --system user.email agent@sandbox.invalid

# npm packages, separated by spaces, such as "@anthropic-ai/claude-code @openai/codex".
ARG AGENT_CLIS=""
RUN if [ -n "$AGENT_CLIS" ]; then npm install --global $AGENT_CLIS && npm cache clean --force; fi
