# CPU:  docker build -t hybjax .
# CUDA: docker build -t hybjax --build-arg EXTRAS=cuda13,launchers .   (run with --gpus all)
FROM python:3.15-slim

# JAX's CUDA wheels bring their own libraries, so both images share one base.
ARG EXTRAS=launchers

# LightGBM needs the system's OpenMP, which slim images lack.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml README.md ./
COPY conf conf
COPY hybjax hybjax
# The only package named is this checkout, and pyproject.toml bounds the rest.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[${EXTRAS}]" \
    && useradd --create-home --uid 1000 hybjax \
    && install -d -o hybjax /data

USER 1000
WORKDIR /data
ENTRYPOINT ["hybjax"]
