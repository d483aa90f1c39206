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

      # Sum only the containers. A pod's own cgroup includes them, so adding it would count twice.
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
      # The next two rules are fractions of the total time of all the host's CPUs.
      - record: instance:collector_unattributed:ratio_rate5m
        expr: rate(collector_unattributed_seconds_total[5m]) / collector_cpus
      - record: instance:collector_overhead:ratio_rate5m
        expr: |
          (rate(collector_cpu_seconds_total[5m]) + rate(collector_hook_estimated_seconds_total[5m]))
            / collector_cpus

  - name: collector-alerts
    rules:
      # Ignore cgroups below 10^8 cycles per second. Their IPC mostly reflects the cost of waking
      # up, not the work that they do.
      - alert: CgroupIpcDropped
        expr: |
          cgroup:instructions_per_cycle:rate5m{kind=~"container|service|vm"}
              / avg_over_time(cgroup:instructions_per_cycle:rate5m[6h] offset 30m) < 0.7
            and cgroup:cycles:rate5m > 1e8
        for: 15m
        labels:
          severity: info
        annotations:
          summary: IPC of {{ $labels.cgroup }} is {{ $value | humanizePercentage }} of normal.
          description: >-
            Check for a new release of this workload, or for another cgroup on the same host whose
            cache misses have risen.

      - alert: CollectorHeavyMultiplexing
        expr: instance_event:collector_running:ratio_rate5m < 0.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.event }} is counted {{ $value | humanizePercentage }} of the time.'
          description: >-
            The event is multiplexed with others on the PMU, so the rest of its count is estimated.
            Count fewer events, or stop other programs that use the PMU.

      - alert: CollectorUnattributedCounts
        expr: instance:collector_unattributed:ratio_rate5m > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of CPU time is not attributed to a cgroup.'
          description: >-
            If the daemon's kernel tables are full, shorten its interval setting so that it empties
            them more often.

      - alert: CollectorOverheadHigh
        expr: instance:collector_overhead:ratio_rate5m > 0.01
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: collector uses {{ $value | humanizePercentage }} of the host's CPU time.
          description: >-
            This includes the daemon and its eBPF hook. Count fewer events, export fewer cgroups, or
            scrape less often.

      - alert: CollectorSeriesLimitReached
        expr: collector_series_over_limit > 0 or increase(collector_series_dropped_total[30m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Some cgroups are not exported, because the series limit has been reached.
          description: >-
            The counts of these cgroups appear only in their ancestors. Raise max-series, or exclude
            cgroups that you do not need.

      - alert: CollectorReloadFailed
        expr: collector_config_reload_success == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The collector daemon failed to reload its configuration.
          description: >-
            The daemon is still using its old configuration, and might fail to start with the new
            one. Its log gives the line of the file that is wrong.
