# Alerts on Kiroku's metrics: see docs/operations.md. They take the scrape job to be named kiroku.
# Every server reports the whole log, so those figures are taken with max, and not summed.
groups:
  - name: kiroku
    rules:
      - alert: KirokuDown
        expr: up{job="kiroku"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, and can send no alarm of its own"

      - alert: KirokuTrouble
        expr: max by (kind, subject) (kiroku_trouble) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.subject }}: see `kiroku status`"

      - alert: KirokuQueueStuck
        expr: max(kiroku_oldest_queued_run_seconds) > 1800
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A run has waited for a worker for over half an hour

      # Change the time for schedules that fire less often than daily.
      - alert: KirokuScheduleStale
        expr: time() - max by (schedule, team) (kiroku_schedule_last_success_timestamp_seconds > 0) > 26 * 3600
        labels: { severity: warning }
        annotations:
          summary: "The schedule {{ $labels.schedule }} has not succeeded for over a day"

      - alert: KirokuWorkflowFailing
        expr: |
          max by (workflow, team) (sum by (instance, workflow, team) (kiroku_recent_runs{status="failed", workflow!=""})) >= 3
          and time() - max by (workflow, team) (kiroku_workflow_last_success_timestamp_seconds) > 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "The workflow {{ $labels.workflow }} has only failed for a day"

      - alert: KirokuCostJump
        expr: |
          max by (currency) (sum by (instance, currency) (increase(kiroku_cost_total[1h])))
          > 1 + 5 * max by (currency) (sum by (instance, currency) (increase(kiroku_cost_total[1d] offset 1h))) / 24
        labels: { severity: warning }
        annotations:
          summary: The last hour has cost over five times as much as an hour of the day before
