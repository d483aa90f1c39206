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
      - {series: 'cgroup_info{cgroup="/slowed", kind="service", name="db.service"}', values: 1+0x90}
      - {series: 'cgroup_info{cgroup="/steady", kind="service", name="steady"}', values: 1+0x90}
      - {series: 'cgroup_info{cgroup="/quiet", kind="service", name="quiet"}', values: 1+0x90}
    alert_rule_test:
      - {alertname: CgroupIpcDropped, eval_time: 70m, exp_alerts: []}
      - alertname: CgroupIpcDropped
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: info, cgroup: /slowed, kind: service, name: db.service}
            exp_annotations:
              summary: IPC of db.service is 50% of normal.
              explain: collector explain --cgroups '/slowed'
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

  - name: a pod's neighbours are named once each, unless the pod hardly runs
    interval: 1m
    input_series:
      - series: cgroup_info{instance="n1", cgroup="/web", kind="pod", distinct="true", name="shop/web", namespace="shop", pod="web", pod_uid="1"}
        values: 1+0x20
      - series: cgroup_info{instance="n1", cgroup="/web/c", kind="container", name="shop/web/c", namespace="shop", pod="web", pod_uid="1"}
        values: 1+0x20
      - series: cgroup_info{instance="n1", cgroup="/cron/a", kind="container", name="batch/cron/a", namespace="batch", pod="cron", pod_uid="2"}
        values: 1+0x20
      - series: cgroup_info{instance="n1", cgroup="/cron/b", kind="container", name="batch/cron/b", namespace="batch", pod="cron", pod_uid="2"}
        values: 1+0x20
      - series: cgroup_info{instance="n1", cgroup="/", kind="other", name="/"}
        values: 1+0x20
      - series: cgroup_waited_behind_seconds_total{instance="n1", cgroup="/web", kind="pod", by="/"}
        values: 0+1.5x20
      - series: cgroup_info{instance="n1", cgroup="/idle", kind="service", distinct="true", name="idle"}
        values: 1+0x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/web", kind="pod", event="cpu-clock"}
        values: 0+30x20
      - series: cgroup_waited_behind_seconds_total{instance="n1", cgroup="/web", kind="pod", by="/cron/a"}
        values: 0+15x20
      - series: cgroup_waited_behind_seconds_total{instance="n1", cgroup="/web", kind="pod", by="/cron/b"}
        values: 0+15x20
      - series: cgroup_waited_behind_seconds_total{instance="n1", cgroup="/web", kind="pod", by="/unexported"}
        values: 0+6x20
      - series: cgroup_waited_behind_seconds_total{instance="n1", cgroup="/web", kind="pod", by="(others)"}
        values: 0+6x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/web/c", kind="container", event="cpu-clock"}
        values: 0+30x20
      - series: cgroup_waited_behind_seconds_total{instance="n1", cgroup="/web/c", kind="container", by="/cron/a"}
        values: 0+30x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/idle", kind="service", event="cpu-clock"}
        values: 0+1x20
      - series: cgroup_waited_behind_seconds_total{instance="n1", cgroup="/idle", kind="service", by="/cron/a"}
        values: 0+4x20
    promql_expr_test:
      - expr: count by (by_name) (workload_by:waited_behind_seconds:rate5m{name="shop/web"} < 0.05)
        eval_time: 20m
        exp_samples: [{labels: '{by_name="the root cgroup"}', value: 1}]
    alert_rule_test:
      - {alertname: WorkloadNoisyNeighbour, eval_time: 10m, exp_alerts: []}
      - alertname: WorkloadNoisyNeighbour
        eval_time: 20m
        exp_alerts:
          - exp_labels:
              {severity: warning, instance: n1, cgroup: /web, kind: pod, name: shop/web,
                namespace: shop, pod: web, pod_uid: "1", by_name: batch/cron, by_namespace: batch,
                by_pod: cron}
            exp_annotations:
              summary: shop/web waits for a CPU behind batch/cron.
              description: >-
                On n1, it waits 0.50 seconds per second behind that neighbour. Raise its CPU request or
                weight, or limit or move the neighbour.
              explain: collector explain --pod shop/web
          - exp_labels:
              {severity: warning, instance: n1, cgroup: /web, kind: pod, name: shop/web,
                namespace: shop, pod: web, pod_uid: "1", by_name: /unexported}
            exp_annotations:
              summary: shop/web waits for a CPU behind /unexported.
              description: >-
                On n1, it waits 0.10 seconds per second behind that neighbour. Raise its CPU request or
                weight, or limit or move the neighbour.
              explain: collector explain --pod shop/web

  - name: each cause has its alert, and paging counts only as memory
    interval: 1m
    input_series:
      - series: cgroup_info{instance="n1", cgroup="/web", kind="pod", distinct="true", name="shop/web", namespace="shop", pod="web", pod_uid="1"}
        values: 1+0x20
      - series: cgroup_info{instance="n1", cgroup="/it's", kind="service", distinct="true", name="db.service"}
        values: 1+0x20
      - series: cgroup_info{instance="n1", cgroup="/cache", kind="vm", distinct="true", name="cache"}
        values: 1+0x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/web", kind="pod", event="cpu-clock"}
        values: 0+30x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/web", kind="pod", event="throttled-time"}
        values: 0+30x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/web", kind="pod", event="io-wait"}
        values: 0+3x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/it's", kind="service", event="cpu-clock"}
        values: 0+15x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/it's", kind="service", event="io-wait"}
        values: 0+45x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/cache", kind="vm", event="cpu-clock"}
        values: 0+30x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/cache", kind="vm", event="io-wait"}
        values: 0+30x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/cache", kind="vm", event="paging-wait"}
        values: 0+30x20
      - series: cgroup_perf_event_seconds_total{instance="n1", cgroup="/cache", kind="vm", event="memory-stall"}
        values: 0+30x20
    alert_rule_test:
      - alertname: WorkloadThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels:
              {severity: warning, instance: n1, cgroup: /web, kind: pod, name: shop/web,
                namespace: shop, pod: web, pod_uid: "1", cause: quota}
            exp_annotations:
              summary: shop/web loses 47.62% of its time to a CPU limit.
              description: >-
                On n1, its own CPU limit or a parent's throttles it. Raise the limit, or have it use
                less CPU.
              explain: collector explain --pod shop/web
      - alertname: WorkloadIoStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels:
              {severity: warning, instance: n1, cgroup: "/it's", kind: service, name: db.service, cause: io}
            exp_annotations:
              summary: db.service loses 75% of its time waiting for I/O.
              description: >-
                On n1, its tasks are blocked on a disk. Run the explain command there to see which
                cgroups do the most I/O.
              explain: collector explain --cgroups '/it%27s'
      - alertname: WorkloadMemoryStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels:
              {severity: warning, instance: n1, cgroup: /cache, kind: vm, name: cache, cause: memory}
            exp_annotations:
              summary: cache loses 50% of its time for lack of memory.
              description: >-
                On n1, its tasks reclaim memory or wait for paging. Run the explain command there to
                see whether its own limit is the cause.
              explain: collector explain --cgroups '/cache'

  - name: a daemon that is down or reads nonsense is reported, and no other target is
    interval: 1m
    input_series:
      - {series: 'up{job="collector", instance="never"}', values: 0+0x50}
      - {series: 'up{job="ours", instance="died"}', values: 1 1 0+0x48}
      - {series: 'collector_build_info{job="ours", instance="died"}', values: 1 1}
      - {series: 'up{job="node", instance="died"}', values: 0+0x50}
      - {series: 'up{job="collector", instance="n1"}', values: 1+0x25}
      - {series: 'collector_build_info{job="collector", instance="n1"}', values: 1+0x25}
      - {series: 'collector_event_implausible{instance="n1", event="cycles"}', values: 1+0x25}
      - {series: 'collector_event_implausible{instance="n1", event="branches"}', values: 0+0x25}
    alert_rule_test:
      - alertname: CollectorDown
        eval_time: 20m
        exp_alerts:
          - exp_labels:
              {severity: warning, job: collector, instance: never}
            exp_annotations:
              summary: The collector on never cannot be scraped.
              description: >-
                No workload alert can fire for this host. Read the daemon's log, and run `collector
                doctor` there. The explain command works without the daemon.
              explain: collector explain
          - exp_labels:
              {severity: warning, job: ours, instance: died}
            exp_annotations:
              summary: The collector on died cannot be scraped.
              description: >-
                No workload alert can fire for this host. Read the daemon's log, and run `collector
                doctor` there. The explain command works without the daemon.
              explain: collector explain
      - alertname: CollectorCounterImplausible
        eval_time: 20m
        exp_alerts:
          - exp_labels:
              {severity: warning, instance: n1, event: cycles}
            exp_annotations:
              summary: cycles stays near 0 on the busy CPUs of n1.
              description: >-
                Do not trust this event or the ratios that use it. A hypervisor may be faking the
                counter. Run `collector doctor` there. The explain command needs no hardware counter.
              explain: collector explain
      - {alertname: CollectorAbsent, eval_time: 25m, exp_alerts: []}
      - alertname: CollectorAbsent
        eval_time: 50m
        exp_alerts:
          - exp_labels:
              {severity: warning}
            exp_annotations:
              summary: No collector is being scraped.
              description: >-
                No workload alert can fire. Check that the daemons run, and that Prometheus has
                selected their PodMonitor or has a job for them. The explain command works without
                the daemon.
              explain: collector explain
