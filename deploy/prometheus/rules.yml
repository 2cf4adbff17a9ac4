# Recording and alerting rules for jitstatd. Each quantile is written twice, joined by `or`: from
# the native histogram, and from classic buckets. Prometheus stores one or the other.
groups:
  - name: jitstat.records
    rules:
      - record: job_sender_type:jitstat_messages:rate5m
        expr: sum by (job, sender, type) (rate(jitstat_messages_total[5m]))

      - record: job_sender:jitstat_traffic_bytes:rate5m
        expr: sum by (job, sender) (rate(jitstat_traffic_bytes_total[5m]))

      - record: job:jitstat_compilation_requests:rate5m
        expr: sum by (job) (rate(jitstat_compilation_requests_total[5m]))

      # What clients sent for each request, like the last line of the server's own table.
      # The requests behind encrypted messages are unknown.
      - record: job:jitstat_messages_per_compilation:ratio_rate5m
        expr: |
          sum by (job) (job_sender_type:jitstat_messages:rate5m{sender="client",type!="(encrypted)"})
            / (job:jitstat_compilation_requests:rate5m > 0)

      # An interruption is the client's own choice, and no failure.
      - record: job:jitstat_compilation_failures:ratio_rate5m
        expr: |
          sum by (job) (rate(jitstat_compilations_total{outcome=~"failure|crash|connection_lost"}[5m]))
            / (sum by (job) (rate(jitstat_compilations_total[5m])) > 0)

      # The same for each server, since a fleet's sum hides one that fails.
      - record: instance:jitstat_compilation_failures:ratio_rate5m
        expr: |
          sum by (job, instance) (rate(jitstat_compilations_total{outcome=~"failure|crash|connection_lost"}[5m]))
            / (sum by (job, instance) (rate(jitstat_compilations_total[5m])) > 0)

      # `>= 0` drops the NaN of a time without traffic.
      - record: job:jitstat_query_round_trip_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99, sum by (job) (rate(jitstat_query_round_trip_seconds[5m]))) >= 0
            or histogram_quantile(0.99, sum by (job, le) (rate(jitstat_query_round_trip_seconds_bucket[5m]))) >= 0

      - record: job:jitstat_first_reply_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99, sum by (job) (rate(jitstat_first_reply_seconds[5m]))) >= 0
            or histogram_quantile(0.99, sum by (job, le) (rate(jitstat_first_reply_seconds_bucket[5m]))) >= 0

      - record: job:jitstat_compilation_duration_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99, sum by (job) (rate(jitstat_compilation_duration_seconds[5m]))) >= 0
            or histogram_quantile(0.99, sum by (job, le) (rate(jitstat_compilation_duration_seconds_bucket[5m]))) >= 0

      - record: instance:jitstat_query_round_trip_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99, sum by (job, instance) (rate(jitstat_query_round_trip_seconds[5m]))) >= 0
            or histogram_quantile(0.99, sum by (job, instance, le) (rate(jitstat_query_round_trip_seconds_bucket[5m]))) >= 0

      - record: instance:jitstat_first_reply_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99, sum by (job, instance) (rate(jitstat_first_reply_seconds[5m]))) >= 0
            or histogram_quantile(0.99, sum by (job, instance, le) (rate(jitstat_first_reply_seconds_bucket[5m]))) >= 0

  - name: jitstat.alerts
    rules:
      # A target is a jitstatd if its job is named so, or if it has been one in the last day.
      - alert: JitstatDown
        expr: |
          up{job=~"jitstat.*|jitserver.*"} == 0
            or (up == 0 and on (job, instance) last_over_time(jitstat_build_info[1d]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "jitstatd on {{ $labels.instance }} is down"
          description: No other alert can fire for that server. If the daemon is a relay, its JVMs compile locally.

      # Each finding of the daemon fires one of the next alerts, and clears by itself. A symptom
      # gives way to its cause, and waits a minute since it may begin or end a little apart from it.
      - alert: JITServerStalled
        expr: jitstat_finding{kind="stalled"}
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }}: JITServer {{ with $labels.server }}{{ . }} {{ end }}has stopped answering"
          description: JVMs wait for it, and then compile locally. See docs/health.md#stalled.

      # A relay can also fail to reach its server by name or over TLS, which is no finding.
      - alert: JITServerUnreachable
        expr: |
          jitstat_finding{kind="refusing"}
            or (
              increase(jitstat_losses_total{kind="upstream_failures"}[3m]) > 0
                unless on (job, instance) max_over_time(jitstat_findings{kind=~"refusing|stalled"}[3m]) > 0
            )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: JITServer {{ with $labels.server }}{{ . }} {{ end }}cannot be reached"
          description: JVMs compile locally. A relay logs why. See docs/health.md#refusing.

      - alert: JITServerCrashed
        expr: jitstat_finding{kind="crashed"}
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }}: JITServer {{ with $labels.server }}{{ . }} {{ end }}crashed in a compilation"
          description: Look for a JIT dump and a core file on the server. See docs/health.md#crashed.

      # Refusals are counted for a whole daemon, so they explain its finding only if it has just one.
      - alert: JITServerVersionMismatch
        expr: |
          jitstat_finding{kind="failing"}
            and on (job, instance) jitstat_findings{kind="failing"} == 1
            and on (job, instance) increase(jitstat_compilation_failures_total{reason="version_mismatch"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: JITServer {{ with $labels.server }}{{ . }} {{ end }}refused a JVM of another version"
          description: That JVM compiles locally. The log of jitstatd names it. See docs/health.md#failing.

      - alert: JITServerCompilationsFailing
        expr: |
          jitstat_finding{kind="failing"}
            unless on (job, instance, server) jitstat_finding{kind=~"stalled|refusing|crashed"}
            unless on (job, instance) (
              jitstat_findings{kind="failing"} == 1
                and on (job, instance) increase(jitstat_compilation_failures_total{reason="version_mismatch"}[5m]) > 0
            )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: JITServer {{ with $labels.server }}{{ . }} {{ end }}fails many compilations"
          description: jitstat_compilation_failures_total says why. See docs/health.md#failing.

      - alert: JITServerClientRetransmitting
        expr: jitstat_finding{kind="retransmitting"}
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: JITServer {{ with $labels.server }}{{ . }} {{ end }}and the client {{ $labels.address }} lose packets"
          description: Each repeated packet holds a compilation up. See docs/health.md#retransmitting.

      - alert: JITServerClientSlow
        expr: |
          jitstat_finding{kind="slow-client"}
            unless on (job, instance, server, address) jitstat_finding{kind="retransmitting"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: JITServer {{ with $labels.server }}{{ . }} {{ end }}waits longer for the client {{ $labels.address }} than for others"
          description: Look at that JVM's CPU, and at its path to the server. See docs/health.md#slow-client.

      - alert: JITServerFirstReplySlow
        expr: |
          instance:jitstat_first_reply_seconds:p99_rate5m > 1
            unless on (job, instance) max_over_time(jitstat_findings{kind="stalled"}[5m]) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "One request in a hundred waits {{ $value | humanizeDuration }} or more for {{ $labels.instance }}"
          description: Requests wait in the server's queue. It may lack CPU or compilation threads.

      # Against the six hours that ended an hour ago, so that a jump does not raise its own baseline.
      - alert: JITServerMessagesPerCompilationJumped
        expr: |
          job:jitstat_messages_per_compilation:ratio_rate5m
            > 2 * sum by (job) (sum_over_time(job_sender_type:jitstat_messages:rate5m{sender="client",type!="(encrypted)"}[6h] offset 1h))
                / sum_over_time(job:jitstat_compilation_requests:rate5m[6h] offset 1h)
            and job:jitstat_compilation_requests:rate5m > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} needs {{ $value | humanize }} messages per compilation, over twice the usual"
          description: The servers may be clearing their caches for lack of memory, or JVMs may be moving between them.

      # For when all clients are slow, so that none stands out.
      - alert: JITServerQueriesSlow
        expr: |
          instance:jitstat_query_round_trip_seconds:p99_rate5m > 0.01
            unless on (job, instance) jitstat_findings{kind=~"slow-client|retransmitting"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One query in a hundred of {{ $labels.instance }} takes {{ $value | humanizeDuration }} or more"
          description: A compilation waits for each of its queries. Look at the network, and at the CPU left to the JVMs.

      # JITServerUnreachable has the upstream's failures. folded_clients leaves totals exact, so you
      # may want to silence it.
      - alert: JitstatLoss
        expr: increase(jitstat_losses_total{kind!="upstream_failures"}[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "jitstatd on {{ $labels.instance }} reports {{ $labels.kind }}"
          description: Something was not counted, kept or delivered. The report on its metrics port says what.
