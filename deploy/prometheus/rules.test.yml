# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: rates add up across a fleet
    interval: 1m
    input_series:
      - { series: 'jitstat_messages_total{job="j",instance="a",sender="client",type="t"}', values: 0+1200x10 }
      - { series: 'jitstat_messages_total{job="j",instance="b",sender="client",type="t"}', values: 0+4800x10 }
      - { series: 'jitstat_messages_total{job="j",instance="c",sender="client",type="(encrypted)"}', values: 0+600x10 }
      - { series: 'jitstat_messages_total{job="j",instance="b",sender="server",type="t"}', values: 0+60x10 }
      - { series: 'jitstat_traffic_bytes_total{job="j",instance="a",sender="client"}', values: 0+6000x10 }
      - { series: 'jitstat_compilation_requests_total{job="j",instance="a",level="warm"}', values: 0+60x10 }
      - { series: 'jitstat_compilation_requests_total{job="j",instance="b",level="cold"}', values: 0+60x10 }
    promql_expr_test:
      - expr: job:jitstat_messages_per_compilation:ratio_rate5m + 0
        eval_time: 10m
        exp_samples: [{ labels: '{job="j"}', value: 50 }]
      - expr: job_sender:jitstat_traffic_bytes:rate5m + 0
        eval_time: 10m
        exp_samples: [{ labels: '{job="j",sender="client"}', value: 100 }]

  - name: an idle server records no NaN
    interval: 1m
    input_series:
      - { series: 'jitstat_messages_total{job="j",sender="client",type="t"}', values: 7+0x10 }
      - { series: 'jitstat_compilation_requests_total{job="j",level="warm"}', values: 7+0x10 }
      - { series: 'jitstat_compilations_total{job="j",outcome="failure"}', values: 7+0x10 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",le="0.001"}', values: 7+0x10 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",le="+Inf"}', values: 7+0x10 }
    promql_expr_test:
      - expr: '{__name__=~"(job|instance):.*(ratio|p99).*"}'
        eval_time: 10m
        exp_samples: []

  - name: one event raises an alert, which ends by itself
    interval: 1m
    input_series:
      - { series: 'jitstat_compilation_failures_total{job="j",instance="a",reason="version_mismatch"}', values: 0+0x4 1+0x30 }
      - { series: 'jitstat_compilation_failures_total{job="j",instance="a",reason="low_memory"}', values: 0+1x35 }
      - { series: 'jitstat_losses_total{job="j",instance="a",kind="snapshot_writes"}', values: 0+0x4 1+0x30 }
      - { series: 'jitstat_losses_total{job="j",instance="a",kind="dumps"}', values: 3+0x35 }
    alert_rule_test:
      - { alertname: JITServerVersionMismatch, eval_time: 4m }
      - alertname: JITServerVersionMismatch
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: j, instance: a, reason: version_mismatch, severity: warning }
            exp_annotations:
              summary: a refused a JVM of another version
              description: That JVM compiles locally. The log of jitstatd names it.
      - { alertname: JITServerVersionMismatch, eval_time: 25m }
      - alertname: JitstatLoss
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: snapshot_writes, severity: info }
            exp_annotations:
              summary: jitstatd on a reports snapshot_writes
              description: Something was not counted, kept or delivered. The report on its metrics port says what.
      - { alertname: JitstatLoss, eval_time: 25m }

  - name: failures alert, but not interruptions or a trickle
    interval: 1m
    input_series:
      - { series: 'jitstat_compilation_requests_total{job="j",instance="failing"}', values: 0+100x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="failing",outcome="code"}', values: 0+75x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="failing",outcome="failure"}', values: 0+25x20 }
      - { series: 'jitstat_compilation_requests_total{job="j",instance="interrupted"}', values: 0+100x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="interrupted",outcome="interruption"}', values: 0+95x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="interrupted",outcome="failure"}', values: 0+5x20 }
      - { series: 'jitstat_compilation_requests_total{job="j",instance="trickle"}', values: 0+1x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="trickle",outcome="failure"}', values: 0+1x20 }
    alert_rule_test:
      - { alertname: JITServerCompilationsFailing, eval_time: 9m }
      - alertname: JITServerCompilationsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: j, instance: failing, severity: warning }
            exp_annotations:
              summary: 25% of the compilations of failing fail
              description: See jitstat_compilation_failures_total and jitstat_compilation_failure_statuses_total.

  - name: more messages for each compilation alert, but more compilations do not
    interval: 1m
    input_series:
      - { series: 'jitstat_messages_total{job="chatty",sender="client",type="t"}', values: 0+3000x120 369000+9000x30 }
      - { series: 'jitstat_compilation_requests_total{job="chatty"}', values: 0+60x151 }
      - { series: 'jitstat_messages_total{job="busy",sender="client",type="t"}', values: 0+3000x120 369000+9000x30 }
      - { series: 'jitstat_compilation_requests_total{job="busy"}', values: 0+60x120 7380+180x30 }
    alert_rule_test:
      - { alertname: JITServerMessagesPerCompilationJumped, eval_time: 120m }
      - alertname: JITServerMessagesPerCompilationJumped
        eval_time: 150m
        exp_alerts:
          - exp_labels: { job: chatty, severity: warning }
            exp_annotations:
              summary: chatty needs 150 messages per compilation, over twice the usual
              description: The servers may be clearing their caches for lack of memory, or JVMs may be moving between them.

  - name: slow queries alert
    interval: 1m
    input_series:
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="slow",le="0.01"}', values: 0+98x20 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="slow",le="0.025"}', values: 0+100x20 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="slow",le="+Inf"}', values: 0+100x20 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="quick",le="0.01"}', values: 0+999x20 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="quick",le="0.025"}', values: 0+1000x20 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="quick",le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - alertname: JITServerQueriesSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: j, instance: slow, severity: warning }
            exp_annotations:
              summary: One query in a hundred of slow takes 17.5ms or more
              description: A compilation waits for each of its queries. Look at the network, and at the CPU left to the JVMs.

  - name: one failing server is named, though its job fails less than a tenth
    interval: 1m
    input_series:
      - { series: 'jitstat_compilation_requests_total{job="j",instance="a"}', values: 0+1000x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="a",outcome="code"}', values: 0+1000x20 }
      - { series: 'jitstat_compilation_requests_total{job="j",instance="b"}', values: 0+1000x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="b",outcome="code"}', values: 0+1000x20 }
      - { series: 'jitstat_compilation_requests_total{job="j",instance="c"}', values: 0+100x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="c",outcome="code"}', values: 0+31x20 }
      - { series: 'jitstat_compilations_total{job="j",instance="c",outcome="failure"}', values: 0+69x20 }
    alert_rule_test:
      - alertname: JITServerCompilationsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: j, instance: c, severity: warning }
            exp_annotations:
              summary: 69% of the compilations of c fail
              description: See jitstat_compilation_failures_total and jitstat_compilation_failure_statuses_total.

  - name: a crash alerts, and so does a server that has gone
    interval: 1m
    input_series:
      - { series: 'jitstat_compilations_total{job="j",instance="a",outcome="crash"}', values: 0+0x4 1+0x30 }
      - { series: 'jitstat_losses_total{job="j",instance="a",kind="upstream_failures"}', values: 0+0x4 1+0x30 }
    alert_rule_test:
      - { alertname: JITServerCrashed, eval_time: 4m }
      - alertname: JITServerCrashed
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: j, instance: a, outcome: crash, severity: critical }
            exp_annotations:
              summary: A compilation thread of a crashed
              description: Look for a JIT dump and a core file on the server.
      - { alertname: JITServerCrashed, eval_time: 25m }
      - alertname: JITServerUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: upstream_failures, severity: warning }
            exp_annotations:
              summary: The relay on a cannot use its JITServer
              description: JVMs compile locally. The log of jitstatd says why.
      - { alertname: JITServerUnreachable, eval_time: 15m }

  - name: first replies after 2 s alert
    interval: 1m
    input_series:
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="slow",le="1"}', values: 0+0x20 }
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="slow",le="2.5"}', values: 0+10x20 }
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="slow",le="+Inf"}', values: 0+10x20 }
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="quick",le="1"}', values: 0+9000x20 }
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="quick",le="2.5"}', values: 0+9000x20 }
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="quick",le="+Inf"}', values: 0+9000x20 }
    alert_rule_test:
      - alertname: JITServerFirstReplySlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: j, instance: slow, severity: warning }
            exp_annotations:
              summary: One request in a hundred waits 2.485s or more for slow
              description: Requests wait in the server's queue. It may lack CPU or compilation threads.

  - name: a daemon that is down alerts under any job's name, and another program does not
    interval: 1m
    input_series:
      - { series: 'up{job="jitstat",instance="never"}', values: 0+0x20 }
      - { series: 'up{job="jitstat",instance="restarted"}', values: 1+0x18 0 1 }
      - { series: 'up{job="pods",instance="gone"}', values: 1+0x4 0+0x15 }
      - { series: 'jitstat_build_info{job="pods",instance="gone"}', values: 1+0x4 }
      - { series: 'up{job="pods",instance="other"}', values: 0+0x20 }
    alert_rule_test:
      - alertname: JitstatDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: { job: jitstat, instance: never, severity: critical }
            exp_annotations:
              summary: jitstatd on never is down
              description: No other alert can fire for that server. If the daemon is a relay, its JVMs compile locally.
          - exp_labels: { job: pods, instance: gone, severity: critical }
            exp_annotations:
              summary: jitstatd on gone is down
              description: No other alert can fire for that server. If the daemon is a relay, its JVMs compile locally.
