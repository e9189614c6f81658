# For /run_code: what the programs in a trainer's data expect of SandboxFusion's runtime.
# Debian 12, for its Python 3.11: from 3.12, deep recursion through functools.lru_cache
# fails whatever the recursion limit, and many accepted solutions rely on it.
ARG DISTRO_IMAGE=debian:bookworm-slim
FROM ${DISTRO_IMAGE}

# More Debian packages, separated by spaces, such as "default-jdk-headless python3-torch".
ARG EXTRA_PACKAGES=""
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      g++ nodejs python-is-python3 python3 python3-gmpy2 python3-matplotlib python3-networkx \
      python3-numpy python3-pandas python3-pytest python3-scipy python3-sklearn \
      python3-sortedcontainers python3-statsmodels python3-sympy $EXTRA_PACKAGES \
 && rm -rf /var/lib/apt/lists/*

# These libraries start a thread for each of the host's cores, which on a large host
# is more than the budget's pids.
ENV OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MPLBACKEND=Agg
