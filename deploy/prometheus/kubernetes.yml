# Scrapes the DaemonSet. Prometheus must run inside the cluster, with permission to list and watch
# the DaemonSet's pods.
global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files:
  - rules.yml

scrape_configs:
  - job_name: collector
    # `pod`, `namespace` and `container` identify the workload that was counted, not the daemon's
    # own pod. This job sets no target labels with those names. If you add one, honor_labels keeps
    # the value that the daemon exports.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [collector]
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
        regex: collector;metrics
        action: keep
      # Use the node's name, which stays the same when the pod is replaced and its address changes.
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
