# Build the base first, with `orchestrator image build`.
FROM orchestrator-sandbox:local
WORKDIR /app
RUN seq 100 > numbers.txt
