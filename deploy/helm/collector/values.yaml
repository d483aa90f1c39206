image:
  # Build deploy/Dockerfile, push it to your registry, and name it here.
  repository: localhost/collector
  # The default is the chart's appVersion. Quote a tag that looks like a number.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

# Measure the time that pods lose, and whom they wait behind. The alerts and the dashboard need it.
neighbours: true
# Keep the cost of counting within this share of each CPU. With "", counts are exact at any cost.
maxOverhead: 1%
# Events and metrics to count in place of the default events. The alerts need cpu-clock, so it is
# always counted. For all the panels about hardware counters, set metrics to
# [ipc, mpki, topdown, memory].
events: []
metrics: []
# Further options for `collector serve`, such as --wait-histogram or --otlp=URL.
extraArgs: []
extraEnv: []

# Keep a history on each node, for `collector explain`, `top` and `report`. It stays on the node
# when the chart is uninstalled.
store:
  enabled: false
  hostPath: /var/lib/collector
  size: 1GiB
  age: 7d

# Pod and container names need no socket. It adds image names and pod labels, and access to it is
# equivalent to root on the node.
cri:
  # Such as /run/containerd/containerd.sock or /run/crio/crio.sock.
  socket: ""
  podLabels: []

# Require a bearer token for /metrics, from a Secret in the release's namespace.
token:
  secretName: ""
  key: token

# Serve HTTPS, with a Secret in the release's namespace that has tls.crt, tls.key and ca.crt.
tls:
  secretName: ""
  # A name in the certificate. Prometheus connects to each pod's address, and checks this name.
  serverName: ""

# For the Prometheus Operator. With auto, each is created if the cluster has its resource type. The
# labels must be those that your Prometheus selects by: kube-prometheus-stack wants `release: NAME`.
podMonitor:
  enabled: auto
  interval: 15s
  labels: {}
rules:
  enabled: auto
  labels: {}

# A ConfigMap, with the label that Grafana's sidecar looks for.
dashboard:
  enabled: true
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Allow connections only from these peers, and only to the metrics port. The daemon makes none
# itself, unless it pushes over OTLP.
networkPolicy:
  enabled: false
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  egress: []

# A node under pressure should not evict the daemon that can explain it. The class that the chart
# creates never preempts another pod. To use an existing class instead, give its name.
priorityClass:
  create: true
  name: ""
  value: 1000000

# Add SYS_ADMIN for nodes whose kernel.perf_event_paranoid is above 2, and for CRI-O's older seccomp
# profile.
capabilities: [BPF, PERFMON]
seccompProfile:
  type: RuntimeDefault

# There is no CPU limit, because a throttled daemon would empty the kernel tables late. The memory
# limit also covers the BPF maps, and commands that you run with kubectl exec.
resources:
  requests:
    cpu: 10m
    memory: 96Mi
  limits:
    memory: 512Mi

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
podAnnotations: {}
podLabels: {}
