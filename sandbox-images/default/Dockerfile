ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl gcc git jq libc6-dev make python-is-python3 python3 python3-pip python3-pytest \
        python3-venv ripgrep python3-lxml python3-pil \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
RUN useradd --uid 1000 --home-dir /home/agent --shell /bin/bash agent \
    && mkdir -p /workspace /home/agent /run/orchestrator /.orchestrator
# Each program looks for its locale here first, and otherwise in three more places.
RUN localedef --replace --add-to-archive /usr/lib/locale/C.*
# What a Run gets when it names no programs. curl is installed, but must be asked for.
ENV ORCHESTRATOR_PROGRAMS="python3 pip pytest git rg jq make gcc"
