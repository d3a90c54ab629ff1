# The controller's image. `make images` prepares the context: Python packages are fetched outside, for Python 3.11.
ARG SANDBOX=orchestrator-sandbox:local
FROM ${SANDBOX}
ENV PYTHONPATH=/opt/orchestrator/libraries:/opt/orchestrator/app ORCHESTRATOR_HOME=/var/lib/orchestrator
COPY libraries /opt/orchestrator/libraries
RUN python3 -m compileall -qq -j0 /opt/orchestrator/libraries || true
COPY app /opt/orchestrator/app
# The supervisor's runtime is made here once, and each sandbox pod copies it.
RUN cd /opt/orchestrator/app/orchestrator && python3 -m compileall -q . \
    && env -u PYTHONPATH python3 -SBm supervisor.runtime /opt/orchestrator/runtime \
    && printf '#!/bin/sh\nexec python3 -m orchestrator "$@"\n' > /usr/local/bin/orchestrator \
    && chmod +x /usr/local/bin/orchestrator
USER 1000
ENTRYPOINT ["orchestrator"]
