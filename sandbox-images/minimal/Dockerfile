# The core set alone, which Debian's essential packages hold.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN useradd --uid 1000 --home-dir /home/agent --shell /bin/bash agent \
    && mkdir -p /workspace /home/agent /run/orchestrator /.orchestrator
