# What programs written for E2B's default templates expect: a user named "user" at home in /home/user, with sudo.
ARG DISTRO_IMAGE=debian:trixie-slim
FROM ${DISTRO_IMAGE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      adduser ca-certificates curl git ncurses-bin procps python-is-python3 python3 \
      python3-matplotlib python3-numpy python3-pandas python3-pip sudo \
 && rm -rf /var/lib/apt/lists/*

RUN printf '[global]\nbreak-system-packages = true\ndisable-pip-version-check = true\n' >/etc/pip.conf \
 && useradd --create-home --shell /bin/bash user \
 && echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
USER user
WORKDIR /home/user
