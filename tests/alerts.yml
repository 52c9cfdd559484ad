# For `promtool test rules`: every alert fires for the sick job, and none for the well one.
rule_files: [../config/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'morsel_upstream_up{job="sick"}', values: 0x3000 }
      - { series: 'morsel_upstream_up{job="well"}', values: 1x2998 0 1 }
      - { series: 'morsel_upstream_fit{job="sick"}', values: 0x3000 }
      - { series: 'morsel_upstream_fit{job="well"}', values: 1x3000 }
      - { series: 'morsel_chunk_misses_total{job="sick",cause="damaged"}', values: 0+1x3000 }
      - { series: 'morsel_chunk_misses_total{job="well",cause="damaged"}', values: 5x3000 }
      - { series: 'morsel_chunk_misses_total{job="sick",cause="evicted"}', values: 0+20x3000 }
      - { series: 'morsel_chunk_misses_total{job="well",cause="evicted"}', values: 0+5x3000 }
      - { series: 'morsel_chunked_values_total{job="sick",direction="read"}', values: 0+100x3000 }
      - { series: 'morsel_chunked_values_total{job="well",direction="read"}', values: 0+100x3000 }
      - { series: 'morsel_janitor_lag_seconds{job="sick"}', values: 0+60x3000 }
      - { series: 'morsel_janitor_lag_seconds{job="well"}', values: 2x3000 }
      - { series: 'morsel_garbage_bytes{job="sick"}', values: 1000000000x3000 }
      - { series: 'morsel_garbage_bytes{job="well"}', values: 30000000x3000 }
      - { series: 'morsel_command_duration_seconds_bucket{job="sick",le="0.1"}', values: 0+90x3000 }
      - { series: 'morsel_command_duration_seconds_bucket{job="sick",le="1"}', values: 0+100x3000 }
      - { series: 'morsel_command_duration_seconds_bucket{job="sick",le="+Inf"}', values: 0+100x3000 }
      - { series: 'morsel_command_duration_seconds_bucket{job="well",le="0.1"}', values: 0+100x3000 }
      - { series: 'morsel_command_duration_seconds_bucket{job="well",le="+Inf"}', values: 0+100x3000 }
      - { series: 'morsel_big_hot_keys{job="sick"}', values: 1x3000 }
      - { series: 'morsel_big_hot_keys{job="well"}', values: 0x3000 }
      - { series: 'morsel_noticed_big_keys{job="sick"}', values: 1x2970 2x30 }
      - { series: 'morsel_noticed_big_keys{job="well"}', values: 1x3000 }
      - { series: 'morsel_scan_big_keys{job="sick",type="set"}', values: 1x2000 2x1000 }
      - { series: 'morsel_scan_big_keys{job="well",type="set"}', values: 2x2000 1x1000 }
      - { series: 'morsel_scan_end_timestamp_seconds{job="sick"}', values: 0x3000 }
      - { series: 'morsel_scan_end_timestamp_seconds{job="well"}', values: 0+60x3000 }
      - { series: 'morsel_refused_writes_total{job="sick"}', values: 0+1x3000 }
      - { series: 'morsel_refused_writes_total{job="well"}', values: 5x3000 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing"})
        eval_time: 50h
        exp_samples:
          - { labels: '{job="sick"}', value: 12 }
