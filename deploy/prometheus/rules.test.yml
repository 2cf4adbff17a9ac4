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

  - name: one loss raises an alert, which ends by itself
    interval: 1m
    input_series:
      - { series: 'jitstat_losses_total{job="j",instance="a",kind="snapshot_writes"}', values: 0+0x4 1+0x30 }
      - { series: 'jitstat_losses_total{job="j",instance="a",kind="dumps"}', values: 3+0x35 }
    alert_rule_test:
      - alertname: JitstatLoss
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: snapshot_writes, severity: info }
            exp_annotations:
              summary: jitstatd on a reports snapshot_writes
              description: Something was not counted, kept or delivered. The report on its metrics port says what.
      - { alertname: JitstatLoss, eval_time: 25m }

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

  - name: each kind of finding fires its own alert, which clears with it
    interval: 1m
    input_series:
      - { series: 'jitstat_finding{job="j",instance="a",kind="stalled",server="10.0.0.1:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_finding{job="j",instance="a",kind="refusing",server="10.0.0.2:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_finding{job="j",instance="a",kind="crashed"}', values: _x5 1x3 stale }
      - { series: 'jitstat_finding{job="j",instance="a",kind="failing",server="10.0.0.4:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_finding{job="j",instance="a",kind="slow-client",server="10.0.0.5:38400",address="10.1.0.1"}', values: _x5 1x3 stale }
      - { series: 'jitstat_finding{job="j",instance="a",kind="retransmitting",server="10.0.0.5:38400",address="10.1.0.2"}', values: _x5 1x3 stale }
      - { series: 'jitstat_findings{job="j",instance="a",kind="failing"}', values: 0x4 1x3 0x20 }
    alert_rule_test:
      - alertname: JITServerStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: stalled, server: "10.0.0.1:38400", severity: critical }
            exp_annotations:
              summary: "a: JITServer 10.0.0.1:38400 has stopped answering"
              description: JVMs wait for it, and then compile locally. See docs/health.md#stalled.
      - alertname: JITServerUnreachable
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: refusing, server: "10.0.0.2:38400", severity: warning }
            exp_annotations:
              summary: "a: JITServer 10.0.0.2:38400 cannot be reached"
              description: JVMs compile locally. A relay logs why. See docs/health.md#refusing.
      - alertname: JITServerCrashed
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: crashed, severity: critical }
            exp_annotations:
              summary: "a: JITServer crashed in a compilation"
              description: Look for a JIT dump and a core file on the server. See docs/health.md#crashed.
      - alertname: JITServerCompilationsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: failing, server: "10.0.0.4:38400", severity: warning }
            exp_annotations:
              summary: "a: JITServer 10.0.0.4:38400 fails many compilations"
              description: jitstat_compilation_failures_total says why. See docs/health.md#failing.
      - alertname: JITServerClientSlow
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: slow-client, server: "10.0.0.5:38400", address: 10.1.0.1, severity: warning }
            exp_annotations:
              summary: "a: JITServer 10.0.0.5:38400 waits longer for the client 10.1.0.1 than for others"
              description: Look at that JVM's CPU, and at its path to the server. See docs/health.md#slow-client.
      - alertname: JITServerClientRetransmitting
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: retransmitting, server: "10.0.0.5:38400", address: 10.1.0.2, severity: warning }
            exp_annotations:
              summary: "a: JITServer 10.0.0.5:38400 and the client 10.1.0.2 lose packets"
              description: Each repeated packet holds a compilation up. See docs/health.md#retransmitting.
    promql_expr_test:
      - { expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 4m, exp_samples: [] }
      - { expr: count(ALERTS), eval_time: 7m, exp_samples: [{ value: 6 }] }
      - { expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 9m, exp_samples: [] }

  - name: a hung server fires one alert, whatever its neighbours do
    interval: 1m
    input_series:
      - { series: 'jitstat_finding{job="j",instance="a",kind="stalled",server="10.0.0.1:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_finding{job="j",instance="a",kind="failing",server="10.0.0.1:38400"}', values: _x5 1x4 stale }
      - { series: 'jitstat_finding{job="j",instance="a",kind="failing",server="10.0.0.2:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_findings{job="j",instance="a",kind="stalled"}', values: 0x4 1x3 0x20 }
      - { series: 'jitstat_findings{job="j",instance="a",kind="failing"}', values: 0x4 2x3 1 0x20 }
      - { series: 'jitstat_findings{job="j",instance="healthy",kind="stalled"}', values: 0x30 }
      - { series: 'jitstat_compilations_total{job="j",instance="a",outcome="code"}', values: 0+9000x30 }
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="a",le="1"}', values: 0x30 }
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="a",le="25"}', values: 0x6 10x20 }
      - { series: 'jitstat_first_reply_seconds_bucket{job="j",instance="a",le="+Inf"}', values: 0x6 10x20 }
    promql_expr_test:
      - expr: count by (alertname, instance, server) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="JITServerStalled",instance="a",server="10.0.0.1:38400"}', value: 1 }
          - { labels: '{alertname="JITServerCompilationsFailing",instance="a",server="10.0.0.2:38400"}', value: 1 }
      - { expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 9m, exp_samples: [] }
      - { expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 10m, exp_samples: [] }

  - name: a relay fires one alert for a dead server, and one for a server that it cannot trust
    interval: 1m
    input_series:
      - { series: 'jitstat_finding{job="j",instance="a",kind="refusing",server="10.0.0.1:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_findings{job="j",instance="a",kind="refusing"}', values: 0x4 1x3 0x20 }
      - { series: 'jitstat_losses_total{job="j",instance="a",kind="upstream_failures"}', values: 0x4 9x20 }
      - { series: 'jitstat_findings{job="j",instance="untrusting",kind="refusing"}', values: 0x30 }
      - { series: 'jitstat_losses_total{job="j",instance="untrusting",kind="upstream_failures"}', values: 0x4 9x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="JITServerUnreachable",instance="a"}', value: 1 }
          - { labels: '{alertname="JITServerUnreachable",instance="untrusting"}', value: 1 }
      - { expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 9m, exp_samples: [] }

  - name: a refused version has its own name, unless it could be either of two servers
    interval: 1m
    input_series:
      - { series: 'jitstat_finding{job="j",instance="a",kind="failing",server="10.0.0.1:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_findings{job="j",instance="a",kind="failing"}', values: 0x4 1x3 0x20 }
      - { series: 'jitstat_compilation_failures_total{job="j",instance="a",reason="version_mismatch"}', values: 0x4 1x20 }
      - { series: 'jitstat_finding{job="j",instance="b",kind="failing",server="10.0.0.2:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_finding{job="j",instance="b",kind="failing",server="10.0.0.3:38400"}', values: _x5 1x3 stale }
      - { series: 'jitstat_findings{job="j",instance="b",kind="failing"}', values: 0x4 2x3 0x20 }
      - { series: 'jitstat_compilation_failures_total{job="j",instance="b",reason="version_mismatch"}', values: 0x4 1x20 }
    alert_rule_test:
      - alertname: JITServerVersionMismatch
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: j, instance: a, kind: failing, server: "10.0.0.1:38400", severity: warning }
            exp_annotations:
              summary: "a: JITServer 10.0.0.1:38400 refused a JVM of another version"
              description: That JVM compiles locally. The log of jitstatd names it. See docs/health.md#failing.
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="JITServerVersionMismatch",instance="a"}', value: 1 }
          - { labels: '{alertname="JITServerCompilationsFailing",instance="b"}', value: 2 }
      - { expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 9m, exp_samples: [] }

  - name: lost packets fire one alert, though they make the client and the queries slow
    interval: 1m
    input_series:
      - { series: 'jitstat_finding{job="j",instance="a",kind="retransmitting",server="10.0.0.1:38400",address="10.1.0.1"}', values: 1x20 }
      - { series: 'jitstat_finding{job="j",instance="a",kind="slow-client",server="10.0.0.1:38400",address="10.1.0.1"}', values: 1x20 }
      - { series: 'jitstat_findings{job="j",instance="a",kind="retransmitting"}', values: 1x20 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="a",le="0.01"}', values: 0+98x20 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="a",le="0.25"}', values: 0+100x20 }
      - { series: 'jitstat_query_round_trip_seconds_bucket{job="j",instance="a",le="+Inf"}', values: 0+100x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="JITServerClientRetransmitting"}', value: 1 }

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
