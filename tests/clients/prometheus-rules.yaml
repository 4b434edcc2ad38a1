# For `promtool test rules`: each alert fires when it should, and once for two servers.
rule_files: [../../deploy/prometheus-rules.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="kiroku", instance="a"}', values: 1x1599 0x100 }
      - { series: 'kiroku_trouble{instance="a", kind="paused"}', values: _x1600 1x100 }
      - { series: 'kiroku_trouble{instance="b", kind="paused"}', values: _x1600 1x100 }
      - { series: 'kiroku_oldest_queued_run_seconds{instance="a"}', values: 0x1599 0+60x100 }
      - { series: 'kiroku_schedule_last_success_timestamp_seconds{schedule="nightly"}', values: 3600x1700 }
      - { series: 'kiroku_schedule_last_success_timestamp_seconds{schedule="new"}', values: 0x1700 }
      - { series: 'kiroku_recent_runs{instance="a", workflow="deploy", status="failed"}', values: 2x1599 3x100 }
      - { series: 'kiroku_recent_runs{instance="b", workflow="deploy", status="failed"}', values: 2x1599 3x100 }
      - { series: 'kiroku_workflow_last_success_timestamp_seconds{workflow="deploy"}', values: 0x1700 }
      - { series: 'kiroku_cost_total{instance="a", currency="USD"}', values: 0+0.01x1599 16+1x100 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 1590m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1690m
        exp_samples:
          - { labels: '{alertname="KirokuDown"}', value: 1 }
          - { labels: '{alertname="KirokuTrouble"}', value: 1 }
          - { labels: '{alertname="KirokuQueueStuck"}', value: 1 }
          - { labels: '{alertname="KirokuScheduleStale"}', value: 1 }
          - { labels: '{alertname="KirokuWorkflowFailing"}', value: 1 }
          - { labels: '{alertname="KirokuCostJump"}', value: 1 }
