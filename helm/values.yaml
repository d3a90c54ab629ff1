# Namespaces whose Runs are run, each with its bounds. They must exist. For example:
#   team-a:
#     ceiling: default           # a Policy of the platform's; its judge is always a Model of the platform's
#     models: ["*"]              # the platform's Models that the tenant may act with
#     endpoints: [{url: "https://git.example.com/team-a"}]   # where its own Models, MCP servers and git inputs may be
#     concurrency: 10
#     budget: {period: 24h, costUSD: 50}                      # or tokens
tenants: {}

# The platform's own Models, Policies, McpServers and Skills, as whole manifests. Objects of those kinds in the
# release's namespace count too, and the bundled policies and skills are in the image.
manifests: []

images:
  registry: "" # as given to `make images REGISTRY=...`
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names; each must exist in the release's namespace and in the sandbox namespace

replicas: 1 # more than one needs database.secretName
runsPerReplica: 200
leaseDuration: 15s # after which a silent replica's Runs are taken over

database:
  secretName: "" # a Secret that holds a PostgreSQL URL; without it, SQLite on a volume
  secretKey: url
  size: 10Gi
  storageClassName: ""

uploads: # inputs that `orchestrator run --server` sends; they lie in the database while a Run needs them
  maxSize: 1Gi
  quota: 2Gi # for each tenant

signingKey:
  secretName: "" # an Ed25519 key in PEM form; without it, the first replica makes one
  secretKey: key.pem

sandboxes:
  namespace: "" # made by the chart; default: RELEASE-sandboxes
  cpuRequest: 50m # what the scheduler sets aside; a Run's own cpu and memory are its pod's limits
  memoryRequest: 256Mi
  nodeSelector: {}
  tolerations: []
  pools: # warm pods for each replica; an entry can also give `sandbox` and `programs`, as a Run does
    - size: 2

otlp:
  endpoint: "" # OTLP over HTTP
  headersSecretName: "" # a Secret with the key `headers`, as OTEL_EXPORTER_OTLP_HEADERS has them
  captureContent: false

proxy: {http: "", https: "", noProxy: ""} # for models, git, and the sandboxes' allowed traffic

caBundle:
  configMapName: "" # replaces the image's certificates, so it must hold all that are needed
  key: ca.crt

ingress: {enabled: false, className: "", host: "", tlsSecretName: "", annotations: {}}

resources:
  requests: {cpu: 200m, memory: 384Mi}
nodeSelector: {}
tolerations: []
podAnnotations: {}
env: []
crds: true
