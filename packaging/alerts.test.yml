rule_files: [alerts.yml]

tests:
  - name: only steady growth is reported
    interval: 1m
    input_series:
      - series: nmt_resident_bytes{instance="a", service="leak", pid="1", category="Allocator"}
        values: 0+2097152x300
      - series: nmt_resident_bytes{instance="a", service="leak", pid="1", category="Binaries"}
        values: 1000000x300
      - series: nmt_resident_bytes{instance="a", service="step", pid="2", category="Allocator"}
        values: 1000000x150 4000000000x150
      - series: nmt_resident_bytes{instance="a", service="warm-up", pid="3", category="Allocator"}
        values: 0+20000000x50 1000000000x250
      - series: nmt_resident_bytes{instance="a", service="slow", pid="4", category="Allocator"}
        values: 0+100000x300
    alert_rule_test:
      - { eval_time: 2h, alertname: NmtMemoryGrowing }
      - eval_time: 200m
        alertname: NmtMemoryGrowing
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, service: leak }
            exp_annotations: { summary: leak on a grows by 120MiB an hour }

  - name: events are reported for half an hour
    interval: 1m
    input_series:
      - { series: 'nmt_kills_total{instance="a", cause="oom"}', values: 0x10 1x60 }
      - { series: 'nmt_kills_total{instance="b", cause="signal"}', values: 0+1x70 }
      - { series: 'nmt_investigations_total{instance="a", outcome="leak"}', values: 0x10 1x60 }
      - { series: 'nmt_investigations_total{instance="b", outcome="no_leak"}', values: 0+1x70 }
      - { series: 'nmt_investigations_total{instance="c", outcome="leak"}', values: 0x10 1x60 }
      - series: nmt_leak_bytes_per_hour{instance="c", service="job", exported_service="web", frame="grow (a.c:7)"}
        values: _x11 2097152x60
      - { series: 'nmt_save_failures_total{instance="a"}', values: 0x10 1x60 }
    alert_rule_test:
      - eval_time: 15m
        alertname: NmtOomKill
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, cause: oom }
            exp_annotations:
              summary: The OOM killer ended a process on a; its snapshot is in the state directory
      - eval_time: 15m
        alertname: NmtLeakFound
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, outcome: leak }
            exp_annotations:
              summary: A leak was found on a; its snapshot is in the state directory
          - exp_labels: { severity: warning, instance: c, service: job, exported_service: web, frame: grow (a.c:7) }
            exp_annotations:
              summary: "A leak was found on c in web: grow (a.c:7), 2MiB an hour; its snapshot is in the state directory"
      - { eval_time: 50m, alertname: NmtLeakFound }
      - eval_time: 15m
        alertname: NmtSnapshotsNotSaved
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: nmt-trace on a cannot save snapshots; see its log }
      - { eval_time: 50m, alertname: NmtOomKill }

  - name: a new leak does not bring back an old one
    interval: 1m
    input_series:
      - { series: 'nmt_investigations_total{instance="a", outcome="leak"}', values: 1x100 2x20 }
      - { series: 'nmt_leak_bytes_per_hour{instance="a", service="old", frame="f"}', values: 1024x120 }
      - { series: 'nmt_leak_bytes_per_hour{instance="a", service="new", frame="g"}', values: _x101 2048x20 }
    alert_rule_test:
      - eval_time: 110m
        alertname: NmtLeakFound
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, service: new, frame: g }
            exp_annotations:
              summary: "A leak was found on a in new: g, 2kiB an hour; its snapshot is in the state directory"

  - name: a daemon that is down is told from other targets
    interval: 1m
    input_series:
      - { series: 'up{job="pods", instance="a"}', values: 1x10 0x30 }
      - { series: 'nmt_daemon_info{job="pods", instance="a"}', values: 1x10 stale }
      - { series: 'up{job="pods", instance="web"}', values: 0x40 }
    alert_rule_test:
      - { eval_time: 13m, alertname: NmtDaemonDown }
      - eval_time: 30m
        alertname: NmtDaemonDown
        exp_alerts:
          - exp_labels: { severity: warning, job: pods, instance: a }
            exp_annotations: { summary: nmt-trace on a does not answer }
