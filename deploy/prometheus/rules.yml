groups:
  # These need `collector serve --neighbours`, and no hardware counters. Times are in seconds per
  # second, summed over a workload's tasks.
  - name: collector-lost-time
    rules:
      # The daemon marks the workloads that do not overlap. `topk` picks one series while a cgroup's
      # names change.
      - record: workload:info
        expr: |
          max without (
            runtime, container_id, container, image, qos, unit, job_id, step, within, distinct
          ) (topk by (job, instance, cgroup) (1, cgroup_info{distinct="true"}))
      - record: workload:cpu_seconds:rate5m
        expr: |
          workload:info * on (job, instance, cgroup) group_left sum by (job, instance, cgroup) (
            rate(cgroup_perf_event_seconds_total{event="cpu-clock"}[5m])
          )

      - record: workload_cause:lost_seconds:rate5m
        labels:
          cause: cpu-neighbour
        expr: |
          workload:info * on (job, instance, cgroup) group_left sum by (job, instance, cgroup) (
            rate(cgroup_waited_behind_seconds_total{by=~"/.*"}[5m])
          )
      # Behind the neighbours that are too small to have a series, or for an idle CPU to wake.
      - record: workload_cause:lost_seconds:rate5m
        labels:
          cause: cpu-other
        expr: |
          workload:info * on (job, instance, cgroup) group_left sum by (job, instance, cgroup) (
            rate(cgroup_waited_behind_seconds_total{by="(others)"}[5m])
          )
      - record: workload_cause:lost_seconds:rate5m
        labels:
          cause: own-threads
        expr: |
          workload:info * on (job, instance, cgroup) group_left sum by (job, instance, cgroup) (
            rate(cgroup_waited_behind_seconds_total{by="(self)"}[5m])
          )
      - record: workload_cause:lost_seconds:rate5m
        labels:
          cause: quota
        expr: |
          workload:info * on (job, instance, cgroup) group_left sum by (job, instance, cgroup) (
            rate(cgroup_perf_event_seconds_total{event="throttled-time"}[5m])
          )
      # Waiting for swap or a refault is in both io-wait and memory-stall.
      - record: workload_cause:lost_seconds:rate5m
        labels:
          cause: io
        expr: |
          workload:info * on (job, instance, cgroup) group_left sum by (job, instance, cgroup) (
            rate(cgroup_perf_event_seconds_total{event="io-wait"}[5m]) - ignoring (event)
              rate(cgroup_perf_event_seconds_total{event="paging-wait"}[5m]) >= 0
            or rate(cgroup_perf_event_seconds_total{event="io-wait"}[5m])
              unless ignoring (event) cgroup_perf_event_seconds_total{event="paging-wait"}
          )
      - record: workload_cause:lost_seconds:rate5m
        labels:
          cause: memory
        expr: |
          workload:info * on (job, instance, cgroup) group_left sum by (job, instance, cgroup) (
            rate(cgroup_perf_event_seconds_total{event="memory-stall"}[5m])
          )
      - record: workload_cause:lost_seconds:rate5m
        labels:
          cause: steal
        expr: |
          workload:info * on (job, instance, cgroup) group_left sum by (job, instance, cgroup) (
            rate(cgroup_perf_event_seconds_total{event="steal-time"}[5m])
          )

      - record: workload:lost_seconds:rate5m
        expr: sum without (cause) (workload_cause:lost_seconds:rate5m)
      # Each cause's share of the time that the workload ran or lost.
      - record: workload_cause:lost:ratio_rate5m
        expr: |
          workload_cause:lost_seconds:rate5m / on (job, instance, cgroup) group_left ()
            (workload:cpu_seconds:rate5m + workload:lost_seconds:rate5m > 0)

      # The names of a cgroup that others wait behind. A container goes by its pod.
      - record: by:neighbour:info
        expr: |
          topk by (job, instance, by) (1, max by (job, instance, by, by_name, by_namespace, by_pod) (
            label_join(label_join(label_join(
              label_join(cgroup_info{pod!=""}, "by_name", "/", "namespace", "pod")
                or label_replace(cgroup_info{cgroup="/"}, "by_name", "the root cgroup", "", "")
                or label_join(cgroup_info{pod="", cgroup!="/"}, "by_name", "", "name"),
              "by", "", "cgroup"), "by_namespace", "", "namespace"), "by_pod", "", "pod")
          ))
      # A neighbour that is not exported goes by its path.
      - record: workload_by:waited_behind_seconds:rate5m
        expr: |
          sum without (by) (
            rate(cgroup_waited_behind_seconds_total{by=~"/.*"}[5m])
              * on (job, instance, by) group_left (by_name, by_namespace, by_pod) by:neighbour:info
            or on (job, instance, cgroup, by)
              label_join(rate(cgroup_waited_behind_seconds_total{by=~"/.*"}[5m]), "by_name", "", "by")
          ) * on (job, instance, cgroup) group_left (name, namespace, pod, pod_uid) workload:info

      # A cause must take a tenth of the wall time, and a fifth of the workload's own. A workload
      # that is nearly idle waits longer than it runs on any busy host, and is none the worse for it.
      - record: workload_cause:lost:high_ratio_rate5m
        expr: workload_cause:lost:ratio_rate5m > 0.2 and workload_cause:lost_seconds:rate5m > 0.1

      - alert: WorkloadNoisyNeighbour
        expr: |
          workload_by:waited_behind_seconds:rate5m > 0.05
            and on (job, instance, cgroup) workload_cause:lost:high_ratio_rate5m{cause="cpu-neighbour"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.name }} waits for a CPU behind {{ $labels.by_name }}.'
          description: >-
            On {{ $labels.instance }}, it waits {{ $value | printf "%.2f" }} seconds per second behind
            that neighbour. Raise its CPU request or weight, or limit or move the neighbour.
          explain: &explain >-
            collector explain {{ if and $labels.pod_uid $labels.pod -}}
            --pod {{ $labels.namespace }}/{{ $labels.pod }}
            {{- else -}}
            --cgroups '{{ $labels.cgroup | reReplaceAll "'" "%27" }}'
            {{- end }}

      - alert: WorkloadThrottled
        expr: workload_cause:lost:high_ratio_rate5m{cause="quota"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.name }} loses {{ $value | humanizePercentage }} of its time to a CPU limit.
          description: >-
            On {{ $labels.instance }}, its own CPU limit or a parent's throttles it. Raise the limit,
            or have it use less CPU.
          explain: *explain

      - alert: WorkloadIoStalled
        expr: workload_cause:lost:high_ratio_rate5m{cause="io"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.name }} loses {{ $value | humanizePercentage }} of its time waiting for I/O.
          description: >-
            On {{ $labels.instance }}, its tasks are blocked on a disk. Run the explain command there to
            see which cgroups do the most I/O.
          explain: *explain

      - alert: WorkloadMemoryStalled
        expr: workload_cause:lost:high_ratio_rate5m{cause="memory"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.name }} loses {{ $value | humanizePercentage }} of its time for lack of memory.
          description: >-
            On {{ $labels.instance }}, its tasks reclaim memory or wait for paging. Run the explain
            command there to see whether its own limit is the cause.
          explain: *explain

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
          (
            cgroup:instructions_per_cycle:rate5m{kind=~"container|service|vm"}
                / avg_over_time(cgroup:instructions_per_cycle:rate5m[6h] offset 30m) < 0.7
              and cgroup:cycles:rate5m > 1e8
          ) * on (job, instance, cgroup) group_left (name)
            topk by (job, instance, cgroup) (1, cgroup_info)
        for: 15m
        labels:
          severity: info
        annotations:
          summary: IPC of {{ $labels.name }} is {{ $value | humanizePercentage }} of normal.
          description: >-
            Check for a new release of this workload, or for another cgroup on the same host whose
            cache misses have risen.
          explain: *explain

      # The second half finds a daemon under any job name, if it has answered in the last day.
      - alert: CollectorDown
        expr: |
          up{job="collector"} == 0
            or (up == 0 and on (job, instance) max_over_time(collector_build_info[1d]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The collector on {{ $labels.instance }} cannot be scraped.
          description: >-
            No workload alert can fire for this host. Read the daemon's log, and run `collector
            doctor` there. The explain command works without the daemon.
          explain: collector explain

      - alert: CollectorAbsent
        expr: absent(collector_build_info)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: No collector is being scraped.
          description: >-
            No workload alert can fire. Check that the daemons run, and that Prometheus has selected
            their PodMonitor or has a job for them. The explain command works without the daemon.
          explain: collector explain

      - alert: CollectorCounterImplausible
        expr: collector_event_implausible == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.event }} stays near 0 on the busy CPUs of {{ $labels.instance }}.'
          description: >-
            Do not trust this event or the ratios that use it. A hypervisor may be faking the counter.
            Run `collector doctor` there. The explain command needs no hardware counter.
          explain: collector explain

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
