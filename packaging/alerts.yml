groups:
  - name: nmt-trace
    rules:
      - record: service:nmt_resident_bytes:sum
        expr: sum without (pid, comm, category) (nmt_resident_bytes)

      # Floors ignore spikes and sawtooths. Two rises in a row ignore a start-up and a single step.
      - alert: NmtMemoryGrowing
        expr: |
          min_over_time(service:nmt_resident_bytes:sum[30m])
            - min_over_time(service:nmt_resident_bytes:sum[30m] offset 1h) > 64 * 2^20
          and
          min_over_time(service:nmt_resident_bytes:sum[30m] offset 1h)
            - min_over_time(service:nmt_resident_bytes:sum[30m] offset 2h) > 64 * 2^20
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ or $labels.exported_service $labels.service }} on {{ $labels.instance }} grows by {{ $value | humanize1024 }}B an hour"

      - alert: NmtLeakFound
        # A daemon of an earlier version counts leaks, but does not name them.
        expr: |
          (nmt_leak_bytes_per_hour unless nmt_leak_bytes_per_hour == nmt_leak_bytes_per_hour offset 30m)
            and on (job, instance) increase(nmt_investigations_total{outcome="leak"}[30m]) > 0
          or on (job, instance) increase(nmt_investigations_total{outcome="leak"}[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            A leak was found on {{ $labels.instance }}
            {{- if $labels.frame }} in {{ or $labels.exported_service $labels.service }}:
            {{ $labels.frame }}, {{ $value | humanize1024 }}B an hour{{ end }};
            its snapshot is in the state directory

      - alert: NmtOomKill
        expr: increase(nmt_kills_total{cause="oom"}[30m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "The OOM killer ended a process on {{ $labels.instance }}; its snapshot is in the state directory"

      - alert: NmtSnapshotsNotSaved
        expr: increase(nmt_save_failures_total[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "nmt-trace on {{ $labels.instance }} cannot save snapshots; see its log"

      - alert: NmtDaemonDown
        expr: up{job="nmt-trace"} == 0 or (up == 0 and on (job, instance) last_over_time(nmt_daemon_info[1d]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "nmt-trace on {{ $labels.instance }} does not answer"
