# Every built-in language, from Debian's packages, and the libraries that MultiPL-E's tests use.
# The sandbox sets the user, and makes the root read-only.
ARG DISTRO_IMAGE=debian:trixie-slim
FROM ${DISTRO_IMAGE}

# More Debian packages, separated by spaces, such as "python3-numpy libboost-dev".
ARG EXTRA_PACKAGES=""
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      default-jdk-headless g++ gcc golang-go libc6-dev lua5.4 node-typescript nodejs perl php-cli python3 ruby rustc \
      bc libjavatuples-java libtest-deep-perl lua-unit $EXTRA_PACKAGES \
 && rm -rf /var/lib/apt/lists/*

# Since 1.20 Go ships its standard library as source, and every job starts with an empty
# build cache. With this setting Go installs the compiled library, and later looks for it.
ENV GODEBUG=installgoroot=all
RUN GOCACHE=/tmp/go-cache go install std && rm -rf /tmp/go-cache
