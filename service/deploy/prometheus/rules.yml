# docs/alerts.md says what to do about each alert. tests/deploy/rules_test.yml tests them.
groups:
  - name: rerankd-slo
    rules:
      # The objective: 95% of calls are answered within their budget.
      - record: rerankd:slo_misses:allowed_ratio
        expr: vector(0.05)

      # Calls that were wrong, or that their caller cancelled, count neither for nor against it.
      - record: job:rerankd_slo_requests:rate5m
        expr: sum by (job) (rate(rerankd_requests_total{code=~"OK|DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"}[5m]))
      - record: job:rerankd_slo_requests:rate30m
        expr: sum by (job) (rate(rerankd_requests_total{code=~"OK|DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"}[30m]))
      - record: job:rerankd_slo_requests:rate6h
        expr: sum by (job) (rate(rerankd_requests_total{code=~"OK|DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"}[6h]))

      - record: job:rerankd_slo_misses:rate5m
        expr: |
          sum by (job) (rate(rerankd_late_requests_total[5m]))
          + sum by (job) (rate(rerankd_requests_total{code=~"DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"}[5m]))
      - record: job:rerankd_slo_misses:rate30m
        expr: |
          sum by (job) (rate(rerankd_late_requests_total[30m]))
          + sum by (job) (rate(rerankd_requests_total{code=~"DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"}[30m]))
      - record: job:rerankd_slo_misses:rate6h
        expr: |
          sum by (job) (rate(rerankd_late_requests_total[6h]))
          + sum by (job) (rate(rerankd_requests_total{code=~"DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"}[6h]))

      - record: job:rerankd_slo_burn:ratio_rate5m
        expr: job:rerankd_slo_misses:rate5m / (job:rerankd_slo_requests:rate5m > 0) / scalar(rerankd:slo_misses:allowed_ratio)
      - record: job:rerankd_slo_burn:ratio_rate30m
        expr: job:rerankd_slo_misses:rate30m / (job:rerankd_slo_requests:rate30m > 0) / scalar(rerankd:slo_misses:allowed_ratio)
      - record: job:rerankd_slo_burn:ratio_rate6h
        expr: job:rerankd_slo_misses:rate6h / (job:rerankd_slo_requests:rate6h > 0) / scalar(rerankd:slo_misses:allowed_ratio)

      # The long window shows that it matters, and the short one that it has not stopped. The count keeps a few misses
      # on a quiet server from waking anyone.
      - alert: RerankdSloFastBurn
        expr: |
          job:rerankd_slo_burn:ratio_rate30m > 4
          and job:rerankd_slo_burn:ratio_rate5m > 4
          and job:rerankd_slo_misses:rate30m * 1800 >= 10
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.job }} misses its SLO {{ $value | printf "%.1f" }} times as often as allowed.'
          runbook: docs/alerts.md#rerankdslofastburn
      - alert: RerankdSloSlowBurn
        expr: |
          job:rerankd_slo_burn:ratio_rate6h > 1
          and job:rerankd_slo_burn:ratio_rate30m > 1
          and job:rerankd_slo_misses:rate6h * 21600 >= 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} has missed its SLO {{ $value | printf "%.1f" }} times as often as allowed, over 6 hours.'
          runbook: docs/alerts.md#rerankdsloslowburn

  - name: rerankd-quality
    rules:
      - record: job_reason:rerankd_degradations:ratio_rate5m
        expr: |
          sum by (job, reason) (rate(rerankd_degradations_total[5m]))
          / on (job) group_left () (sum by (job) (rate(rerankd_requests_total{code="OK"}[5m])) > 0)
      - record: job_model:rerankd_truncated_pairs:ratio_rate30m
        expr: |
          sum by (job, model) (rate(rerankd_truncated_pairs_total[30m]))
          / (sum by (job, model) (rate(rerankd_pair_tokens_count[30m])) > 0)
      # Absent below 500 answers, whose mean would move by chance.
      - record: job_model:rerankd_top_margin:mean1h
        expr: |
          sum by (job, model) (increase(rerankd_score_margin_sum{margin="top"}[1h]))
          / (sum by (job, model) (increase(rerankd_score_margin_count{margin="top"}[1h])) >= 500)
      - record: job_model:rerankd_top_margin:mean1d
        expr: |
          sum by (job, model) (increase(rerankd_score_margin_sum{margin="top"}[1d]))
          / (sum by (job, model) (increase(rerankd_score_margin_count{margin="top"}[1d])) >= 500)

      # Not budget_limited, which more replicas would not cure.
      - alert: RerankdLoadShedding
        expr: job_reason:rerankd_degradations:ratio_rate5m{reason="load_shed"} > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.job }}'s answers lose depth to load."
          runbook: docs/alerts.md#rerankdloadshedding
      # These calls are answered in time, so the SLO does not see them.
      - alert: RerankdPartFailing
        expr: job_reason:rerankd_degradations:ratio_rate5m{reason=~".+_failed"} > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.job }}'s answers report {{ $labels.reason }}."
          runbook: docs/alerts.md#rerankdpartfailing
      - alert: RerankdTruncation
        expr: job_model:rerankd_truncated_pairs:ratio_rate30m > 0.1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the pairs for {{ $labels.job }}'s {{ $labels.model }} model are truncated."
          runbook: docs/alerts.md#rerankdtruncation
      - alert: RerankdMarginShift
        expr: |
          job_model:rerankd_top_margin:mean1h / job_model:rerankd_top_margin:mean1d offset 1h > 1.5
          or job_model:rerankd_top_margin:mean1h / job_model:rerankd_top_margin:mean1d offset 1h < 1 / 1.5
        for: 30m
        labels:
          severity: info
        annotations:
          summary: 'The top margin of {{ $labels.job }}''s {{ $labels.model }} model is {{ $value | printf "%.2f" }} times its usual size.'
          runbook: docs/alerts.md#rerankdmarginshift

  - name: rerankd-servers
    rules:
      # A server that is down counts no misses, so the SLO alerts cannot stand in for this one.
      - alert: RerankdDown
        expr: |
          group by (job) (up{job=~"rerankd.*"}) unless on (job) rerankd_accepting_requests == 1
          or absent(up{job=~"rerankd.*"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ or $labels.job "rerankd" }} accepts requests.
          runbook: docs/alerts.md#rerankddown
      - alert: RerankdReplicaDown
        expr: up{job=~"rerankd.*"} unless on (job, instance) rerankd_accepting_requests == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not accept requests."
          runbook: docs/alerts.md#rerankdreplicadown
      - alert: RerankdRequestLogDropping
        expr: sum by (job, instance, result) (rate(rerankd_request_log_records_total{result!="written"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} drops request-log records: {{ $labels.result }}."
          runbook: docs/alerts.md#rerankdrequestlogdropping
      - alert: RerankdDrift
        expr: max by (job, part) (rerankd_fingerprint_drift) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}: {{ $labels.part }} has changed since the config was tuned."
          runbook: docs/alerts.md#rerankddrift
      - alert: RerankdReloadFailed
        expr: max by (job, part) (rerankd_reload_failed) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has refused its newest {{ $labels.part }}, and serves an older one."
          runbook: docs/alerts.md#rerankdreloadfailed
      - alert: RerankdWritesFailing
        expr: >-
          sum by (job, collection) (rate(rerankd_writes_total{code=~"RESOURCE_EXHAUSTED|UNAVAILABLE|INTERNAL"}[5m])) > 0
          or sum by (job, collection) (rate(rerankd_compactions_total{result="failed"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}: writes to {{ $labels.collection }}, or its compactions, keep failing."
          runbook: docs/alerts.md#rerankdwritesfailing
