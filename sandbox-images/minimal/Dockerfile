# The core set alone, which Debian's essential packages hold.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN useradd --uid 1000 --home-dir /home/agent --shell /bin/bash agent \
    && mkdir -p /workspace /home/agent /run/orchestrator /.orchestrator
# Each program looks for its locale here first, and otherwise in three more places.
RUN localedef --replace --add-to-archive /usr/lib/locale/C.*
