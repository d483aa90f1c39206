# Run with: promtool test rules rules.test.yml
# Each alert has one case in which it fires, and one in which it does not.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: ratios are per cgroup, and a pod's sums its containers once
    interval: 1m
    input_series:
      - series: cgroup_perf_events_total{instance="a", cgroup="/p/1", kind="container", event="cycles"}
        values: 0+60000x10
      - series: cgroup_perf_events_total{instance="a", cgroup="/p/1", kind="container", event="instructions"}
        values: 0+120000x10
      - series: cgroup_perf_events_total{instance="a", cgroup="/p/1", kind="container", event="cache-misses"}
        values: 0+1875x10
      - series: cgroup_perf_events_total{instance="a", cgroup="/p/2", kind="container", event="cycles"}
        values: 0+180000x10
      - series: cgroup_perf_events_total{instance="a", cgroup="/p/2", kind="container", event="instructions"}
        values: 0+180000x10
      - series: cgroup_perf_events_total{instance="a", cgroup="/p", kind="pod", event="cycles"}
        values: 0+600000x10
      - series: cgroup_perf_events_total{instance="a", cgroup="/p", kind="pod", event="instructions"}
        values: 0+300000x10
      - series: cgroup_perf_events_total{instance="a", cgroup="/asleep", kind="service", event="cycles"}
        values: 7+0x10
      - series: cgroup_perf_events_total{instance="a", cgroup="/asleep", kind="service", event="instructions"}
        values: 7+0x10
      - series: cgroup_info{instance="a", cgroup="/p", namespace="shop", pod="web"}
        values: 1+0x10
      - series: cgroup_info{instance="a", cgroup="/p/1", namespace="shop", pod="web", container="app"}
        values: 1+0x10
      - series: cgroup_info{instance="a", cgroup="/p/2", namespace="shop", pod="web", container="proxy"}
        values: 1+0x10
    promql_expr_test:
      - expr: sum by (cgroup) (cgroup:instructions_per_cycle:rate5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{cgroup="/p/1"}', value: 2}
          - {labels: '{cgroup="/p/2"}', value: 1}
          - {labels: '{cgroup="/p"}', value: 0.5}
      - expr: sum by (cgroup) (cgroup:cache_misses_per_1000_instructions:rate5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{cgroup="/p/1"}', value: 15.625}
      - expr: sum by (namespace, pod) (namespace_pod:instructions_per_cycle:rate5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{namespace="shop", pod="web"}', value: 1.25}

  - name: IPC that halves is reported, unless the cgroup hardly runs
    interval: 1m
    input_series:
      - series: cgroup_perf_events_total{cgroup="/slowed", kind="service", event="cycles"}
        values: 0+60e9x90
      - series: cgroup_perf_events_total{cgroup="/slowed", kind="service", event="instructions"}
        values: 0+120e9x60 7260e9+60e9x29
      - series: cgroup_perf_events_total{cgroup="/steady", kind="service", event="cycles"}
        values: 0+60e9x90
      - series: cgroup_perf_events_total{cgroup="/steady", kind="service", event="instructions"}
        values: 0+30e9x90
      - series: cgroup_perf_events_total{cgroup="/quiet", kind="service", event="cycles"}
        values: 0+60x90
      - series: cgroup_perf_events_total{cgroup="/quiet", kind="service", event="instructions"}
        values: 0+120x60 7260+60x29
    alert_rule_test:
      - {alertname: CgroupIpcDropped, eval_time: 70m, exp_alerts: []}
      - alertname: CgroupIpcDropped
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: info, cgroup: /slowed, kind: service}
            exp_annotations:
              summary: IPC of /slowed is 50% of normal.
              description: >-
                Check for a new release of this workload, or for another cgroup on the same host
                whose cache misses have risen.

  - name: the daemon's own troubles are reported for the machine that has them
    interval: 1m
    input_series:
      - series: cgroup_perf_enabled_seconds_total{instance="ill", cgroup="/", kind="other", event="cycles"}
        values: 0+60x40
      - series: cgroup_perf_running_seconds_total{instance="ill", cgroup="/", kind="other", event="cycles"}
        values: 0+15x40
      - series: cgroup_perf_enabled_seconds_total{instance="well", cgroup="/", kind="other", event="cycles"}
        values: 0+60x40
      - series: cgroup_perf_running_seconds_total{instance="well", cgroup="/", kind="other", event="cycles"}
        values: 0+45x40
      - {series: 'collector_cpus{instance="ill"}', values: 4+0x40}
      - {series: 'collector_cpus{instance="well"}', values: 256+0x40}
      - {series: 'collector_unattributed_seconds_total{instance="ill"}', values: 0+12x40}
      - {series: 'collector_unattributed_seconds_total{instance="well"}', values: 0+12x40}
      - {series: 'collector_cpu_seconds_total{instance="ill"}', values: 0+2x40}
      - {series: 'collector_cpu_seconds_total{instance="well"}', values: 0+2x40}
      - {series: 'collector_hook_estimated_seconds_total{instance="ill"}', values: 0+1x40}
      - {series: 'collector_hook_estimated_seconds_total{instance="well"}', values: 0+1x40}
      - {series: 'collector_series_over_limit{instance="ill"}', values: 12+0x40}
      - {series: 'collector_series_over_limit{instance="well"}', values: 0+0x40}
      - {series: 'collector_config_reload_success{instance="ill"}', values: 0+0x40}
      - {series: 'collector_config_reload_success{instance="well"}', values: 1+0x40}
    alert_rule_test:
      - alertname: CollectorHeavyMultiplexing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill, event: cycles}
            exp_annotations:
              summary: cycles is counted 25% of the time.
              description: >-
                The event is multiplexed with others on the PMU, so the rest of its count is
                estimated. Count fewer events, or stop other programs that use the PMU.
      - alertname: CollectorUnattributedCounts
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill}
            exp_annotations:
              summary: 5% of CPU time is not attributed to a cgroup.
              description: >-
                If the daemon's kernel tables are full, shorten its interval setting so that it
                empties them more often.
      - alertname: CollectorOverheadHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill}
            exp_annotations:
              summary: collector uses 1.25% of the host's CPU time.
              description: >-
                This includes the daemon and its eBPF hook. Count fewer events, export fewer
                cgroups, or scrape less often.
      - alertname: CollectorSeriesLimitReached
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill}
            exp_annotations:
              summary: Some cgroups are not exported, because the series limit has been reached.
              description: >-
                The counts of these cgroups appear only in their ancestors. Raise max-series, or
                exclude cgroups that you do not need.
      - alertname: CollectorReloadFailed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: ill}
            exp_annotations:
              summary: The collector daemon failed to reload its configuration.
              description: >-
                The daemon is still using its old configuration, and might fail to start with the
                new one. Its log gives the line of the file that is wrong.
