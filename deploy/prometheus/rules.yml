groups:
  - name: collector-records
    rules:
      - record: cgroup:cycles:rate5m
        expr: sum without (event) (rate(cgroup_perf_events_total{event="cycles"}[5m]))
      - record: cgroup:instructions:rate5m
        expr: sum without (event) (rate(cgroup_perf_events_total{event="instructions"}[5m]))
      - record: cgroup:instructions_per_cycle:rate5m
        expr: cgroup:instructions:rate5m / (cgroup:cycles:rate5m > 0)
      - record: cgroup:cache_misses_per_1000_instructions:rate5m
        expr: |
          1000 * sum without (event) (rate(cgroup_perf_events_total{event="cache-misses"}[5m]))
            / (cgroup:instructions:rate5m > 0)

      # Containers alone are summed: a pod's own cgroup already holds them.
      - record: namespace_pod:instructions_per_cycle:rate5m
        expr: |
          sum by (namespace, pod) (
            cgroup:instructions:rate5m{kind="container"}
              * on (job, instance, cgroup) group_left (namespace, pod) cgroup_info{pod!=""}
          ) / (sum by (namespace, pod) (
            cgroup:cycles:rate5m{kind="container"}
              * on (job, instance, cgroup) group_left (namespace, pod) cgroup_info{pod!=""}
          ) > 0)

      - record: instance_event:collector_running:ratio_rate5m
        expr: |
          sum without (cgroup, kind) (
            rate(cgroup_perf_running_seconds_total{cgroup="/"}[5m])
              / (rate(cgroup_perf_enabled_seconds_total{cgroup="/"}[5m]) > 0)
          )
      # These two are shares of all the machine's CPUs.
      - record: instance:collector_unattributed:ratio_rate5m
        expr: rate(collector_unattributed_seconds_total[5m]) / collector_cpus
      - record: instance:collector_overhead:ratio_rate5m
        expr: |
          (rate(collector_cpu_seconds_total[5m]) + rate(collector_hook_estimated_seconds_total[5m]))
            / collector_cpus

  - name: collector-alerts
    rules:
      # Below 10^8 cycles a second, IPC says more about waking up than about the work.
      - alert: CgroupIpcDropped
        expr: |
          cgroup:instructions_per_cycle:rate5m{kind=~"container|service|vm"}
              / avg_over_time(cgroup:instructions_per_cycle:rate5m[6h] offset 30m) < 0.7
            and cgroup:cycles:rate5m > 1e8
        for: 15m
        labels:
          severity: info
        annotations:
          summary: IPC of {{ $labels.cgroup }} is {{ $value | humanizePercentage }} of its usual.
          description: Look for a new release, or for a neighbour whose cache misses rose.

      - alert: CollectorHeavyMultiplexing
        expr: instance_event:collector_running:ratio_rate5m < 0.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.event }} is counted {{ $value | humanizePercentage }} of the time.'
          description: The rest is estimated. Count fewer events, or stop the PMU's other users.

      - alert: CollectorUnattributedCounts
        expr: instance:collector_unattributed:ratio_rate5m > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of CPU time is given to no cgroup.'
          description: If the kernel's table is full, shorten the daemon's interval.

      - alert: CollectorOverheadHigh
        expr: instance:collector_overhead:ratio_rate5m > 0.01
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Counting takes {{ $value | humanizePercentage }} of the CPUs.
          description: Count fewer events, export fewer cgroups, or scrape less often.

      - alert: CollectorSeriesLimitReached
        expr: collector_series_over_limit > 0 or increase(collector_series_dropped_total[30m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Some cgroups are counted only in their ancestors.
          description: Raise max-series, or exclude cgroups.

      - alert: CollectorReloadFailed
        expr: collector_config_reload_success == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The daemon runs on its old configuration, and would not start on the new one.
          description: Its log has the file's line.
