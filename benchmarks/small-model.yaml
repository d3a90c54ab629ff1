# SmolLM2-1.7B-Instruct at 8 bits, served by Ollama as `smol`.
apiVersion: orchestrator.dev/v1alpha1
kind: Model
metadata: {name: default}
spec:
  baseUrl: http://127.0.0.1:11500/v1
  model: smol
  toolCalls: json
  contextWindow: 8192
  timeout: 20m
  parameters: {temperature: 0, max_tokens: 256}
