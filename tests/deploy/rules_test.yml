# promtool test rules tests/deploy/rules_test.yml
# Series rise by the minute. "0+60x30" is 60 a minute for half an hour.
rule_files:
  - ../../service/deploy/prometheus/rules.yml
evaluation_interval: 1m

tests:
  - name: late, refused, timed-out and failed calls each count, and the page ends soon after they do
    interval: 1m
    input_series:
      # For an hour, 4.5% of calls go each of five ways: without any one the burn would be under 4.
      - {series: 'rerankd_requests_total{job="rerankd", code="OK"}', values: 0+820x90}
      - {series: 'rerankd_late_requests_total{job="rerankd"}', values: &missed 0+45x60 2700x29}
      - {series: 'rerankd_requests_total{job="rerankd", code="RESOURCE_EXHAUSTED"}', values: *missed}
      - {series: 'rerankd_requests_total{job="rerankd", code="DEADLINE_EXCEEDED"}', values: *missed}
      - {series: 'rerankd_requests_total{job="rerankd", code="INTERNAL"}', values: *missed}
      - {series: 'rerankd_requests_total{job="rerankd", code="UNAVAILABLE"}', values: *missed}
    alert_rule_test:
      - alertname: RerankdSloFastBurn
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: rerankd, severity: critical}
            exp_annotations:
              summary: rerankd misses its SLO 4.5 times as often as allowed.
              runbook: docs/alerts.md#rerankdslofastburn
      - {alertname: RerankdSloFastBurn, eval_time: 62m}

  - name: refusing every call pages within eight minutes
    interval: 1m
    input_series:
      - {series: 'rerankd_requests_total{job="rerankd", code="OK"}', values: 0+100x40 4000x9}
      - {series: 'rerankd_late_requests_total{job="rerankd"}', values: 0x50}
      - {series: 'rerankd_requests_total{job="rerankd", code="RESOURCE_EXHAUSTED"}', values: 0x40 100+100x9}
    alert_rule_test:
      - alertname: RerankdSloFastBurn
        eval_time: 48m
        exp_alerts:
          - exp_labels: {job: rerankd, severity: critical}
            exp_annotations:
              summary: rerankd misses its SLO 5.3 times as often as allowed.
              runbook: docs/alerts.md#rerankdslofastburn

  - name: three bad minutes, and callers' own mistakes, burn too little
    interval: 1m
    input_series:
      - {series: 'rerankd_requests_total{job="rerankd", code="OK"}', values: 0+100x120}
      - {series: 'rerankd_late_requests_total{job="rerankd"}', values: 0x90 100 200 300x28}
      - {series: 'rerankd_requests_total{job="rerankd", code="INTERNAL"}', values: 0x120}
      - {series: 'rerankd_requests_total{job="rerankd", code="INVALID_ARGUMENT"}', values: 0+100x120}
      - {series: 'rerankd_requests_total{job="rerankd", code="FAILED_PRECONDITION"}', values: 0+100x120}
      - {series: 'rerankd_requests_total{job="rerankd", code="CANCELLED"}', values: 0+100x120}
    alert_rule_test:
      - {alertname: RerankdSloFastBurn, eval_time: 94m}
      - {alertname: RerankdSloSlowBurn, eval_time: 110m}

  - name: a quiet server's few misses alert nobody
    interval: 1m
    input_series:
      - {series: 'rerankd_requests_total{job="rerankd", code="OK"}', values: 0+0.1x60}
      - {series: 'rerankd_late_requests_total{job="rerankd"}', values: 0+0.1x60}
      - {series: 'rerankd_requests_total{job="rerankd", code="INTERNAL"}', values: 0x60}
    alert_rule_test:
      - {alertname: RerankdSloFastBurn, eval_time: 60m}
      - {alertname: RerankdSloSlowBurn, eval_time: 60m}

  - name: 8% late for hours warns and does not page, and 4% does neither
    interval: 1m
    input_series:
      - {series: 'rerankd_requests_total{job="rerankd", code="OK"}', values: 0+100x400}
      - {series: 'rerankd_late_requests_total{job="rerankd"}', values: 0+8x360 2880x39}
      - {series: 'rerankd_requests_total{job="rerankd", code="INTERNAL"}', values: 0x400}
      - {series: 'rerankd_requests_total{job="rerankd-b", code="OK"}', values: 0+100x400}
      - {series: 'rerankd_late_requests_total{job="rerankd-b"}', values: 0+4x400}
      - {series: 'rerankd_requests_total{job="rerankd-b", code="INTERNAL"}', values: 0x400}
    alert_rule_test:
      - alertname: RerankdSloSlowBurn
        eval_time: 6h
        exp_alerts:
          - exp_labels: {job: rerankd, severity: warning}
            exp_annotations:
              summary: rerankd has missed its SLO 1.6 times as often as allowed, over 6 hours.
              runbook: docs/alerts.md#rerankdsloslowburn
      - {alertname: RerankdSloFastBurn, eval_time: 6h}
      - {alertname: RerankdSloSlowBurn, eval_time: 6h20m}

  - name: shedding must last, and a budget that is too small is not shedding
    interval: 1m
    input_series:
      - {series: 'rerankd_requests_total{job="rerankd", code="OK"}', values: 0+100x60}
      - {series: 'rerankd_degradations_total{job="rerankd", reason="budget_limited"}', values: 0+100x60}
      - {series: 'rerankd_degradations_total{job="rerankd", reason="load_shed"}', values: 0+20x30 640+40x29}
    alert_rule_test:
      - {alertname: RerankdLoadShedding, eval_time: 30m}
      - {alertname: RerankdLoadShedding, eval_time: 40m}
      - alertname: RerankdLoadShedding
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: rerankd, reason: load_shed, severity: warning}
            exp_annotations:
              summary: 40% of rerankd's answers lose depth to load.
              runbook: docs/alerts.md#rerankdloadshedding
      - {alertname: RerankdPartFailing, eval_time: 60m}

  - name: a failing model is named, and a rare failed pair is not
    interval: 1m
    input_series:
      - {series: 'rerankd_requests_total{job="rerankd", code="OK"}', values: 0+1000x30}
      - {series: 'rerankd_degradations_total{job="rerankd", reason="strong_model_failed"}', values: 0+500x30}
      - {series: 'rerankd_degradations_total{job="rerankd", reason="pair_failed"}', values: 0+5x30}
    alert_rule_test:
      - alertname: RerankdPartFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: rerankd, reason: strong_model_failed, severity: warning}
            exp_annotations:
              summary: 50% of rerankd's answers report strong_model_failed.
              runbook: docs/alerts.md#rerankdpartfailing

  - name: a failing memory is named, though every call is answered
    interval: 1m
    input_series:
      - {series: 'rerankd_requests_total{job="rerankd", code="OK"}', values: 0+1000x30}
      - {series: 'rerankd_degradations_total{job="rerankd", reason="memory_arm_failed"}', values: 0+20x30}
    alert_rule_test:
      - alertname: RerankdPartFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: rerankd, reason: memory_arm_failed, severity: warning}
            exp_annotations:
              summary: 2% of rerankd's answers report memory_arm_failed.
              runbook: docs/alerts.md#rerankdpartfailing

  - name: truncation is judged for each model
    interval: 1m
    input_series:
      - {series: 'rerankd_pair_tokens_count{job="rerankd", model="cheap"}', values: 0+1000x60}
      - {series: 'rerankd_truncated_pairs_total{job="rerankd", model="cheap"}', values: 0+80x60}
      - {series: 'rerankd_pair_tokens_count{job="rerankd", model="strong"}', values: 0+300x60}
      - {series: 'rerankd_truncated_pairs_total{job="rerankd", model="strong"}', values: 0+60x60}
    alert_rule_test:
      - {alertname: RerankdTruncation, eval_time: 20m}
      - alertname: RerankdTruncation
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: rerankd, model: strong, severity: warning}
            exp_annotations:
              summary: 20% of the pairs for rerankd's strong model are truncated.
              runbook: docs/alerts.md#rerankdtruncation

  - name: after a day at 2 logits, margins that fall or rise far alert, unless they are few
    interval: 10m
    input_series:
      - {series: 'rerankd_score_margin_count{job="fell", model="strong", margin="top"}', values: 0+1000x150}
      - {series: 'rerankd_score_margin_sum{job="fell", model="strong", margin="top"}', values: 0+2000x144 288500+500x5}
      - {series: 'rerankd_score_margin_count{job="rose", model="cheap", margin="top"}', values: 0+1000x150}
      - {series: 'rerankd_score_margin_sum{job="rose", model="cheap", margin="top"}', values: 0+2000x144 296000+8000x5}
      - {series: 'rerankd_score_margin_count{job="drifted", model="strong", margin="top"}', values: 0+1000x150}
      - {series: 'rerankd_score_margin_sum{job="drifted", model="strong", margin="top"}', values: 0+2000x144 289600+1600x5}
      - {series: 'rerankd_score_margin_count{job="few", model="strong", margin="top"}', values: 0+50x150}
      - {series: 'rerankd_score_margin_sum{job="few", model="strong", margin="top"}', values: 0+100x144 14425+25x5}
    alert_rule_test:
      - {alertname: RerankdMarginShift, eval_time: 24h}
      - alertname: RerankdMarginShift
        eval_time: 25h
        exp_alerts:
          - exp_labels: {job: fell, model: strong, severity: info}
            exp_annotations:
              summary: The top margin of fell's strong model is 0.25 times its usual size.
              runbook: docs/alerts.md#rerankdmarginshift
          - exp_labels: {job: rose, model: cheap, severity: info}
            exp_annotations:
              summary: The top margin of rose's cheap model is 4.00 times its usual size.
              runbook: docs/alerts.md#rerankdmarginshift

  - name: one replica never loads, then the other dies, then both leave discovery
    interval: 1m
    input_series:
      - {series: 'up{job="rerankd", instance="a"}', values: 1x30 stale}
      - {series: 'rerankd_accepting_requests{job="rerankd", instance="a"}', values: 0x30 stale}
      - {series: 'up{job="rerankd", instance="b"}', values: 1x20 0x9 stale}
      - {series: 'rerankd_accepting_requests{job="rerankd", instance="b"}', values: 1x20 stale}
      - {series: 'up{job="other", instance="c"}', values: 0x40}
    alert_rule_test:
      - {alertname: RerankdReplicaDown, eval_time: 5m}
      - alertname: RerankdReplicaDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: rerankd, instance: a, severity: warning}
            exp_annotations:
              summary: a does not accept requests.
              runbook: docs/alerts.md#rerankdreplicadown
      - {alertname: RerankdDown, eval_time: 20m}
      - alertname: RerankdDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: rerankd, severity: critical}
            exp_annotations: &down
              summary: No replica of rerankd accepts requests.
              runbook: docs/alerts.md#rerankddown
      - alertname: RerankdDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: *down

  - name: the request log's drops must last
    interval: 1m
    input_series:
      - {series: 'rerankd_request_log_records_total{job="rerankd", instance="a", result="written"}', values: 0+100x60}
      - {series: 'rerankd_request_log_records_total{job="rerankd", instance="a", result="queue_full"}', values: 0x10 50x49}
      - {series: 'rerankd_request_log_records_total{job="rerankd", instance="a", result="write_failed"}', values: 0x30 1+1x29}
    alert_rule_test:
      - {alertname: RerankdRequestLogDropping, eval_time: 30m}
      - alertname: RerankdRequestLogDropping
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: rerankd, instance: a, result: write_failed, severity: warning}
            exp_annotations:
              summary: "a drops request-log records: write_failed."
              runbook: docs/alerts.md#rerankdrequestlogdropping

  - name: drift names the part, once a rollout has had time to end
    interval: 1m
    input_series:
      - {series: 'rerankd_fingerprint_drift{job="rerankd", instance="a", part="chunking"}', values: 0x29 1x30}
      - {series: 'rerankd_fingerprint_drift{job="rerankd", instance="a", part="dense"}', values: 0x60}
    alert_rule_test:
      - {alertname: RerankdDrift, eval_time: 40m}
      - alertname: RerankdDrift
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: rerankd, part: chunking, severity: warning}
            exp_annotations:
              summary: "rerankd: chunking has changed since the config was tuned."
              runbook: docs/alerts.md#rerankddrift

  - name: a refused reload must last
    interval: 1m
    input_series:
      - {series: 'rerankd_reload_failed{job="rerankd", instance="a", part="index"}', values: 0x29 1x30}
      - {series: 'rerankd_reload_failed{job="rerankd", instance="a", part="config"}', values: 0x29 1x4 0x25}
    alert_rule_test:
      - {alertname: RerankdReloadFailed, eval_time: 34m}
      - alertname: RerankdReloadFailed
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: rerankd, part: index, severity: warning}
            exp_annotations:
              summary: rerankd has refused its newest index, and serves an older one.
              runbook: docs/alerts.md#rerankdreloadfailed

  - name: failing writes or compactions must last
    interval: 1m
    input_series:
      - {series: 'rerankd_writes_total{job="rerankd", collection="a", code="RESOURCE_EXHAUSTED"}', values: 0x29 1+1x30}
      - {series: 'rerankd_writes_total{job="rerankd", collection="b", code="INVALID_ARGUMENT"}', values: 0+9x60}
      - {series: 'rerankd_compactions_total{job="rerankd", collection="b", result="failed"}', values: 0x29 1x30}
    alert_rule_test:
      - {alertname: RerankdWritesFailing, eval_time: 34m}
      - alertname: RerankdWritesFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: rerankd, collection: a, severity: warning}
            exp_annotations:
              summary: "rerankd: writes to a, or its compactions, keep failing."
              runbook: docs/alerts.md#rerankdwritesfailing
