# The agent image, with Playwright for Python and its Chromium. Give the sandbox shm_bytes: 1GiB.
# sandq:base AGENT_IMAGE=../agent
ARG AGENT_IMAGE
FROM ${AGENT_IMAGE}

# Outside $HOME, which is empty in every new container.
ENV PLAYWRIGHT_BROWSERS_PATH=/opt/playwright

ARG PLAYWRIGHT=playwright
RUN pip install --no-cache-dir "$PLAYWRIGHT" \
 && playwright install --with-deps chromium \
 && chmod -R a+rX /opt/playwright \
 && rm -rf /var/lib/apt/lists/*
