image:
  # Required: where you pushed the image.
  repository: ""
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

models:
  # Required: any volume source that every replica can read, such as {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # The folder inside the volume that holds the models.
  subPath: ""

predictionLog:
  # With a volume source that user 10001 can write to, scored rows are logged there. It will hold users' data.
  volume: {}

# Not used while the autoscaler is on.
replicas: 2

# Cards for each pod. With 0, the models run on the CPU.
gpus: 1

# By "Memory" in docs/operations.md, this holds one worker at its default limits, with one model of up to 400 MB.
# A large vocabulary needs more.
resources:
  requests: {cpu: "2", memory: 5Gi}

# Flags of `rawserve serve`, written with underscores. The grace period follows drain_s and timeout_ms.
settings:
  # Longer than your proxies take to learn that a pod is leaving.
  drain_s: 10
  timeout_ms: 30000
  # Longer than a load balancer keeps an idle connection, which is 600 s for Google's. It would report a 502 otherwise.
  idle_timeout_s: 620
  log_format: json
  # So that a rolling restart stops at a pod that lacks a model, while the old pods still serve it.
  require_all_models: true

# More variables for the container, as in a pod's `env`.
env: []

# How long loading may take before the pod is restarted.
startupTimeoutS: 600

apiKeys:
  # An existing Secret. With none, requests need no key.
  secret: ""
  # Its entry with the clients' keys, one a line.
  entry: keys
  # Its entry with the one key that the ServiceMonitor sends. The service accepts that key too.
  metricsEntry: metrics-key

service:
  type: ClusterIP
  port: 8000
  # With a number, the pods serve gRPC too, and the Service offers it on that port.
  grpcPort: 0
  annotations: {}

# A surge needs a spare card. Without one, set maxSurge to 0 and maxUnavailable to 1.
rollingUpdate:
  maxSurge: 1
  maxUnavailable: 0

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs an adapter that offers rawserve_queue_rows, summed by pod, in the custom metrics API.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The mean rows waiting in a pod that the autoscaler aims for.
  queueRows: 256

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# The alerts, as a PrometheusRule. Needs the Prometheus Operator.
alerts:
  enabled: false
  labels: {}
  # The names of alerts to leave out. With no GPUs, RawserveOnCpu is left out anyway.
  without: []

# The dashboard, as a ConfigMap for Grafana's sidecar to find by these labels.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  # The uid of Grafana's data source.
  dataSource: prometheus

podAnnotations: {}
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
