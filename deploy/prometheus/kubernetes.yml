# For the DaemonSet, and a Prometheus inside the cluster that may list and watch its pods.
global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files:
  - rules.yml

scrape_configs:
  - job_name: collector
    # `pod`, `namespace` and `container` name what was counted, not the daemon's own pod. So no
    # target label has those names, and if one is added the daemon's value still wins.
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
      # The node's name outlives the daemon's pod and its address.
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
