# Prometheus alert rules for morsel. Add this file to rule_files; docs/monitoring.md explains the metrics.
#
# The morsels of one job are taken to share one Redis. What concerns that Redis alerts once for the job.
groups:
  - name: morsel
    rules:
      - alert: MorselCannotReachRedis
        expr: morsel_upstream_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} gets no answer from Redis"
          description: Its clients are getting errors. Its log says why.

      - alert: MorselDamagedValues
        expr: sum by (job) (increase(morsel_chunk_misses_total{cause="damaged"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Reads fail on values whose chunks are gone
          description: Something other than eviction removed chunks. morsel doctor names the keys.

      - alert: MorselCannotRunJanitor
        expr: morsel_upstream_fit == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} stores large values whole"
          description: Its own user lacks rights. morsel doctor prints the ACL rule.

      - alert: MorselJanitorBehind
        expr: max by (job) (morsel_janitor_lag_seconds) > 300
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The chunks of deleted and expired values are not being freed
          description: Check that a morsel with the rights reaches the primary. morsel doctor --repair frees them now.

      - alert: MorselGarbageHigh
        expr: max by (job) (morsel_garbage_bytes) > 256 * 1024 * 1024
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Replaced values are piling up in Redis
          description: Large values are overwritten faster than they are freed, and writers are being made to wait.

      - alert: MorselChunksEvicted
        expr: >-
          sum by (job) (rate(morsel_chunk_misses_total{cause="evicted"}[10m]))
          > 0.1 * sum by (job) (rate(morsel_chunked_values_total{direction="read"}[10m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Many reads of large values find a chunk evicted
          description: Redis is too small for these values. Raise maxmemory, or give them shorter TTLs.

      - alert: MorselSlow
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, le) (rate(morsel_command_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One command in a hundred takes {{ $labels.instance }} over 100 ms"
          description: morsel doctor --quick shows Redis's slow commands, and the admin page the big and hot keys.

      - alert: MorselBigAndHotKey
        expr: morsel_big_hot_keys > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A key that {{ $labels.instance }} serves is both big and hot"
          description: Its admin page and its log name the key.

      - alert: MorselKeyGrewBig
        expr: morsel_noticed_big_keys > morsel_noticed_big_keys offset 1h
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} has seen another key grow past the limit"
          description: Its admin page and its log name the key. A rule with max_elements stops the growth.

      - alert: MorselBigKeysIncreasing
        expr: sum by (job) (morsel_scan_big_keys) > sum by (job) (morsel_scan_big_keys offset 1d)
        for: 1h
        labels: { severity: info }
        annotations:
          summary: Redis has more big keys than a day ago
          description: morsel scan lists them, with what to do about each.

      - alert: MorselScanStale
        expr: time() - morsel_scan_end_timestamp_seconds > 2 * 24 * 3600
        labels: { severity: info }
        annotations:
          summary: No scheduled scan has finished for two days
          description: "The log of {{ $labels.instance }} says why."

      - alert: MorselWritesRefused
        expr: sum by (job) (increase(morsel_refused_writes_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A rule is refusing writes
          description: A key has reached max_elements or max_value_size. The clients get an error that says which.
