# Scrapes jitstatd and evaluates its rules: prometheus --config.file=deploy/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: jitstat
    # The --metrics address of each daemon.
    static_configs:
      - targets: [127.0.0.1:38701]

    # For finer histograms from Prometheus 3.9 on, where --enable-feature=native-histograms does
    # nothing. The rules and the dashboard work with either kind.
    # scrape_native_histograms: true

    # In Kubernetes, use these instead. They find the pods of deploy/kubernetes.
    # kubernetes_sd_configs: [{ role: pod }]
    # relabel_configs:
    #   - source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
    #     regex: jitstatd;metrics
    #     action: keep
    #   - source_labels: [__meta_kubernetes_pod_name]
    #     target_label: instance

# Alerts show at /alerts. To send them on:
# alerting:
#   alertmanagers:
#     - static_configs: [{ targets: [127.0.0.1:9093] }]
