# promtool test rules alerts_test.yml
# Samples are a minute apart. Each case lists every alert that fires, so its other series prove silence.
rule_files: [alerts.yml]

tests:
  - name: a server that stays down alerts, but not a restart or another job
    interval: 1m
    input_series:
      - { series: 'up{job="rawserve", instance="dead"}', values: 1 0 0 0 0 }
      - { series: 'up{job="rawserve", instance="restarted"}', values: 1 1 1 1 0 }
      - { series: 'up{job="other", instance="dead"}', values: 0 0 0 0 0 }
    alert_rule_test:
      - alertname: RawserveDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: rawserve, instance: dead }
            exp_annotations: { summary: dead does not answer scrapes. }
      - { alertname: RawserveAbsent, eval_time: 4m, exp_alerts: [] }

  - name: a service with no target left alerts
    interval: 1m
    input_series:
      - { series: 'up{job="other", instance="a"}', values: 1 1 1 1 1 }
    alert_rule_test:
      - alertname: RawserveAbsent
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: Prometheus has no rawserve to scrape. }

  - name: failures and shedding alert apart, and bad requests, rare failures and idleness do not
    interval: 1m
    input_series:
      - { series: 'rawserve_requests_total{model="failing", status="200"}', values: 0+1000x10 }
      - { series: 'rawserve_requests_total{model="failing", status="500"}', values: 0+8x10 }
      - { series: 'rawserve_requests_total{model="failing", status="504"}', values: 0+8x10 }
      - { series: 'rawserve_requests_total{model="full", status="200"}', values: 0+1000x10 }
      - { series: 'rawserve_requests_total{model="full", status="503"}', values: 0+20x10 }
      - { series: 'rawserve_requests_total{model="fine", status="200"}', values: 0+1000x10 }
      - { series: 'rawserve_requests_total{model="fine", status="400"}', values: 0+100x10 }
      - { series: 'rawserve_requests_total{model="fine", status="500"}', values: 0+5x10 }
      - { series: 'rawserve_requests_total{model="fine", status="503"}', values: 0+5x10 }
      - { series: 'rawserve_requests_total{model="idle", status="500"}', values: 7+0x10 }
    alert_rule_test:
      - { alertname: RawserveErrors, eval_time: 4m, exp_alerts: [] }
      - { alertname: RawserveShedding, eval_time: 4m, exp_alerts: [] }
      - alertname: RawserveErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, model: failing }
            exp_annotations: { summary: Over 1% of requests to failing fail or time out. See the server's log. }
      - alertname: RawserveShedding
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, model: full }
            exp_annotations: { summary: "Over 1% of requests to full get 503. If the queue is full, add replicas." }

  - name: a slow tail alerts once it passes one request in a hundred
    interval: 1m
    input_series:
      - { series: 'rawserve_request_duration_seconds_bucket{model="slow", le="0.25"}', values: 0+980x15 }
      - { series: 'rawserve_request_duration_seconds_bucket{model="slow", le="0.5"}', values: 0+1000x15 }
      - { series: 'rawserve_request_duration_seconds_bucket{model="slow", le="+Inf"}', values: 0+1000x15 }
      - { series: 'rawserve_request_duration_seconds_bucket{model="fine", le="0.25"}', values: 0+995x15 }
      - { series: 'rawserve_request_duration_seconds_bucket{model="fine", le="0.5"}', values: 0+1000x15 }
      - { series: 'rawserve_request_duration_seconds_bucket{model="fine", le="+Inf"}', values: 0+1000x15 }
    alert_rule_test:
      - { alertname: RawserveSlow, eval_time: 8m, exp_alerts: [] }
      - alertname: RawserveSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, model: slow }
            exp_annotations: { summary: The p99 of slow is over 250 ms. See the time by stage. }

  - name: a failed load alerts for a quarter of an hour, even one before the first scrape
    interval: 1m
    input_series:
      - { series: 'rawserve_model_loads_total{instance="a", model="old", result="failure"}', values: 0+0x19 1+0x20 }
      - { series: 'rawserve_model_loads_total{instance="a", model="new", result="failure"}', values: _x20 1+0x20 }
      - { series: 'rawserve_model_loads_total{instance="a", model="fine", result="failure"}', values: 0+0x40 }
      - { series: 'rawserve_model_loads_total{instance="a", model="fine", result="success"}', values: 1+1x40 }
    alert_rule_test:
      - { alertname: RawserveReloadFailed, eval_time: 19m, exp_alerts: [] }
      - alertname: RawserveReloadFailed
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: old, result: failure }
            exp_annotations: { summary: a could not load a file of old. Its log says why. }
          - exp_labels: { severity: warning, instance: a, model: new, result: failure }
            exp_annotations: { summary: a could not load a file of new. Its log says why. }
      - { alertname: RawserveReloadFailed, eval_time: 40m, exp_alerts: [] }

  - name: a model on the CPU alerts, and one on CUDA does not
    interval: 1m
    input_series:
      - { series: 'rawserve_model_info{instance="a", model="m", provider="CPUExecutionProvider"}', values: 1+0x6 }
      - { series: 'rawserve_model_info{instance="b", model="m", provider="CUDAExecutionProvider"}', values: 1+0x6 }
    alert_rule_test:
      - alertname: RawserveOnCpu
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, provider: CPUExecutionProvider }
            exp_annotations: { summary: a runs m on the CPU. Its log says why. }

  - name: a jump in unknown values alerts, but not a steady high rate or a handful of values
    interval: 1m
    input_series:
      - { series: 'rawserve_batch_rows_count{model="m"}', values: 0+1000x90 }
      - { series: 'rawserve_batch_rows_sum{model="m"}', values: 0+1000x90 }
      - { series: 'rawserve_batch_squared_rows_total{model="m"}', values: 0+1000x90 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="country"}', values: 0+0x90 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="user"}', values: 0+0x90 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="rare"}', values: 0+998x90 }
      - { series: 'rawserve_feature_values_total{model="m", feature="country"}', values: 0+1000x90 }
      - { series: 'rawserve_feature_unknown_total{model="m", feature="country"}', values: 0+10x60 900+300x29 }
      - { series: 'rawserve_feature_values_total{model="m", feature="user"}', values: 0+1000x90 }
      - { series: 'rawserve_feature_unknown_total{model="m", feature="user"}', values: 0+600x90 }
      - { series: 'rawserve_feature_values_total{model="m", feature="rare"}', values: 0+2x90 }
      - { series: 'rawserve_feature_unknown_total{model="m", feature="rare"}', values: 0+0x60 2+2x29 }
    alert_rule_test:
      - { alertname: RawserveUnknownRateJumped, eval_time: 60m, exp_alerts: [] }
      - alertname: RawserveUnknownRateJumped
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, feature: country }
            exp_annotations: { summary: The unknown rate of country in m rose by over 10 points. }

  - name: a lost worker alerts at once, and a background task only if it goes on failing
    interval: 1m
    input_series:
      - { series: 'rawserve_worker_restarts_total{instance="a"}', values: 0+0x10 1+0x10 }
      - { series: 'rawserve_task_failures_total{instance="a", task="keys"}', values: 0+30x20 }
      - { series: 'rawserve_task_failures_total{instance="a", task="certificate"}', values: 0+0x12 1+0x8 }
    alert_rule_test:
      - { alertname: RawserveWorkerRestarted, eval_time: 10m, exp_alerts: [] }
      - alertname: RawserveWorkerRestarted
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: A worker of a died or froze. Its log says why. }
      - alertname: RawserveTaskFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, task: keys }
            exp_annotations: { summary: The keys task of a keeps failing. Its log says why. }

  - name: a jump in 400s alerts, with a past or without, but not a steady share or a handful
    interval: 1m
    input_series:
      - { series: 'rawserve_requests_total{model="renamed", status="200"}', values: 0+1000x60 60000+0x10 }
      - { series: 'rawserve_requests_total{model="renamed", status="400"}', values: 0+10x60 600+1000x10 }
      - { series: 'rawserve_requests_total{model="new", status="400"}', values: _x60 0+1000x10 }
      - { series: 'rawserve_requests_total{model="sloppy", status="200"}', values: 0+1000x71 }
      - { series: 'rawserve_requests_total{model="sloppy", status="400"}', values: 0+300x71 }
      - { series: 'rawserve_requests_total{model="quiet", status="400"}', values: 0+0x60 0+1x10 }
    alert_rule_test:
      - { alertname: RawserveBadRequestsJumped, eval_time: 59m, exp_alerts: [] }
      - alertname: RawserveBadRequestsJumped
        eval_time: 69m
        exp_alerts:
          - exp_labels: { severity: critical, model: renamed }
            exp_annotations: { summary: The share of 400s from renamed rose by over 5 points. See rawserve_schema_changed. }
          - exp_labels: { severity: critical, model: new }
            exp_annotations: { summary: The share of 400s from new rose by over 5 points. See rawserve_schema_changed. }

  - name: a canary that fails more than its neighbour alerts, but not one that fails alike or takes no traffic
    interval: 1m
    input_series:
      - { series: 'rawserve_traffic_share{model="bad", version="7"}', values: 0.99+0x10 }
      - { series: 'rawserve_traffic_share{model="bad", version="8"}', values: 0.01+0x10 }
      - { series: 'rawserve_traffic_share{model="bad", version="9"}', values: 0+0x10 }
      - { series: 'rawserve_version_requests_total{model="bad", version="7", status="200"}', values: 0+9900x10 }
      - { series: 'rawserve_version_requests_total{model="bad", version="7", status="400"}', values: 0+0x10 }
      - { series: 'rawserve_version_requests_total{model="bad", version="8", status="200"}', values: 0+90x10 }
      - { series: 'rawserve_version_requests_total{model="bad", version="8", status="500"}', values: 0+10x10 }
      - { series: 'rawserve_version_requests_total{model="bad", version="9", status="400"}', values: 0+50x10 }
      - { series: 'rawserve_traffic_share{model="alike", version="1"}', values: 0.5+0x10 }
      - { series: 'rawserve_traffic_share{model="alike", version="2"}', values: 0.5+0x10 }
      - { series: 'rawserve_version_requests_total{model="alike", version="1", status="200"}', values: 0+900x10 }
      - { series: 'rawserve_version_requests_total{model="alike", version="1", status="400"}', values: 0+100x10 }
      - { series: 'rawserve_version_requests_total{model="alike", version="2", status="200"}', values: 0+900x10 }
      - { series: 'rawserve_version_requests_total{model="alike", version="2", status="400"}', values: 0+110x10 }
    alert_rule_test:
      - alertname: RawserveCanaryErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, model: bad, version: "8" }
            exp_annotations: { summary: Version 8 of bad fails over 2 points more requests than another. }

  - name: values that leave their bins alert, but not steady ones, a few rows, or many rows of a few requests
    interval: 1m
    input_series:
      - { series: 'rawserve_distribution_squared_rows_total{model="m", version="1"}', values: 0+100x40 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="moved", bin="00"}', values: 0.4+0x40 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="moved", bin="01"}', values: 0.4+0x40 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="moved", bin="missing"}', values: 0.2+0x40 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="moved", bin="00"}', values: 0+8x40 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="moved", bin="01"}', values: 0+72x40 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="moved", bin="missing"}', values: 0+20x40 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="steady", bin="00"}', values: 0.5+0x40 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="steady", bin="01"}', values: 0.5+0x40 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="steady", bin="00"}', values: 0+40x40 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="steady", bin="01"}', values: 0+60x40 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="rare", bin="00"}', values: 0.5+0x40 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="rare", bin="01"}', values: 0.5+0x40 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="rare", bin="00"}', values: 0+0x40 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="rare", bin="01"}', values: 0+5x40 }
      - { series: 'rawserve_distribution_squared_rows_total{model="ranker", version="1"}', values: 0+0x20 750000+0x19 }
      - { series: 'rawserve_distribution_baseline{model="ranker", version="1", name="age", bin="00"}', values: 0.5+0x40 }
      - { series: 'rawserve_distribution_baseline{model="ranker", version="1", name="age", bin="01"}', values: 0.5+0x40 }
      - { series: 'rawserve_distribution_total{model="ranker", version="1", name="age", bin="00"}', values: 0+0x40 }
      - { series: 'rawserve_distribution_total{model="ranker", version="1", name="age", bin="01"}', values: 0+0x20 1500+0x19 }
    promql_expr_test:
      # (0.1 - 0.5) ln(0.1 / 0.5) + (0.9 - 0.5) ln(0.9 / 0.5) is 0.879.
      - expr: round(1000 * rawserve:distribution_psi:30m{name="moved"})
        eval_time: 40m
        exp_samples: [{ labels: '{model="m", version="1", name="moved"}', value: 879 }]
    alert_rule_test:
      - { alertname: RawserveMissingRateJumped, eval_time: 40m, exp_alerts: [] }
      - alertname: RawserveDrift
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, version: "1", name: moved }
            exp_annotations: { summary: moved has drifted from the baseline of version 1 of m. }

  - name: a jump in missing values alerts, but not a steady high rate, a new feature or a few rows
    interval: 1m
    input_series:
      - { series: 'rawserve_batch_rows_count{model="m"}', values: 0+1000x100 }
      - { series: 'rawserve_batch_rows_sum{model="m"}', values: 0+1000x100 }
      - { series: 'rawserve_batch_squared_rows_total{model="m"}', values: 0+1000x100 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="dropped"}', values: 0+0x80 1000+1000x19 }
      - { series: 'rawserve_feature_values_total{model="m", feature="dropped"}', values: 0+1000x80 80000+0x19 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="list"}', values: 0+100x80 8300+300x19 }
      - { series: 'rawserve_feature_values_total{model="m", feature="list"}', values: 0+18000x80 1454000+14000x19 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="sparse"}', values: 0+700x100 }
      - { series: 'rawserve_feature_values_total{model="m", feature="sparse"}', values: 0+300x100 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="new"}', values: _x50 0+700x50 }
      - { series: 'rawserve_feature_values_total{model="m", feature="new"}', values: _x50 0+300x50 }
      - { series: 'rawserve_batch_rows_count{model="quiet"}', values: 0+5x100 }
      - { series: 'rawserve_batch_rows_sum{model="quiet"}', values: 0+5x100 }
      - { series: 'rawserve_batch_squared_rows_total{model="quiet"}', values: 0+5x100 }
      - { series: 'rawserve_feature_missing_total{model="quiet", feature="dropped"}', values: 0+0x80 5+5x19 }
      - { series: 'rawserve_feature_values_total{model="quiet", feature="dropped"}', values: 0+5x80 400+0x19 }
    alert_rule_test:
      - { alertname: RawserveMissingRateJumped, eval_time: 80m, exp_alerts: [] }
      - alertname: RawserveMissingRateJumped
        eval_time: 99m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, feature: dropped }
            exp_annotations: { summary: The missing rate of dropped in m rose by over 10 points. }
          - exp_labels: { severity: warning, model: m, feature: list }
            exp_annotations: { summary: The missing rate of list in m rose by over 10 points. }

  - name: a number that has been missing from the start alerts, but not by the chance of a small baseline
    interval: 1m
    input_series:
      - { series: 'rawserve_distribution_squared_rows_total{model="m", version="1"}', values: 0+100x20 }
      - { series: 'rawserve_distribution_baseline_rows{model="m", version="1"}', values: 5000+0x20 }
      - { series: 'rawserve_distribution_squared_rows_total{model="small", version="1"}', values: 0+1000x20 }
      - { series: 'rawserve_distribution_baseline_rows{model="small", version="1"}', values: 100+0x20 }
      - { series: 'rawserve_distribution_baseline{model="small", version="1", name="price", bin="00"}', values: 0.6+0x20 }
      - { series: 'rawserve_distribution_baseline{model="small", version="1", name="price", bin="missing"}', values: 0.4+0x20 }
      - { series: 'rawserve_distribution_total{model="small", version="1", name="price", bin="00"}', values: 0+450x20 }
      - { series: 'rawserve_distribution_total{model="small", version="1", name="price", bin="missing"}', values: 0+550x20 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="price", bin="00"}', values: 0.95+0x20 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="price", bin="missing"}', values: 0.05+0x20 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="price", bin="00"}', values: 0+0x20 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="price", bin="missing"}', values: 0+100x20 }
    alert_rule_test:
      - { alertname: RawserveDrift, eval_time: 20m, exp_alerts: [] }
      - alertname: RawserveMissingRateJumped
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, feature: price }
            exp_annotations: { summary: The missing rate of price in m rose by over 10 points. }

  - name: a canary with more unknown values alerts, but not one with fewer, nor by a few requests
    interval: 1m
    input_series:
      - { series: 'rawserve_batch_rows_count{model="m"}', values: 0+1000x15 }
      - { series: 'rawserve_batch_rows_sum{model="m"}', values: 0+100000x15 }
      - { series: 'rawserve_batch_squared_rows_total{model="m"}', values: 0+10000000x15 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="item"}', values: 0+0x15 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="user"}', values: 0+0x15 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="coupon"}', values: 0+99000x15 }
      - { series: 'rawserve_version_feature_values_total{model="m", version="7", feature="coupon"}', values: 0+980x15 }
      - { series: 'rawserve_version_feature_unknown_total{model="m", version="7", feature="coupon"}', values: 0+98x15 }
      - { series: 'rawserve_version_feature_values_total{model="m", version="8", feature="coupon"}', values: 0+30x15 }
      - { series: 'rawserve_version_feature_unknown_total{model="m", version="8", feature="coupon"}', values: 0+20x15 }
      - { series: 'rawserve_traffic_share{model="m", version="7"}', values: 0.98+0x15 }
      - { series: 'rawserve_traffic_share{model="m", version="8"}', values: 0.019+0x15 }
      - { series: 'rawserve_traffic_share{model="m", version="9"}', values: 0.001+0x15 }
      - { series: 'rawserve_version_requests_total{model="m", version="7", status="200"}', values: 0+980x15 }
      - { series: 'rawserve_version_requests_total{model="m", version="8", status="200"}', values: 0+19x15 }
      - { series: 'rawserve_version_requests_total{model="m", version="9", status="200"}', values: 0+1x15 }
      - { series: 'rawserve_version_feature_values_total{model="m", version="7", feature="item"}', values: 0+98000x15 }
      - { series: 'rawserve_version_feature_unknown_total{model="m", version="7", feature="item"}', values: 0+980x15 }
      - { series: 'rawserve_version_feature_values_total{model="m", version="8", feature="item"}', values: 0+1900x15 }
      - { series: 'rawserve_version_feature_unknown_total{model="m", version="8", feature="item"}', values: 0+950x15 }
      - { series: 'rawserve_version_feature_values_total{model="m", version="9", feature="item"}', values: 0+100x15 }
      - { series: 'rawserve_version_feature_unknown_total{model="m", version="9", feature="item"}', values: 0+50x15 }
      - { series: 'rawserve_version_feature_values_total{model="m", version="7", feature="user"}', values: 0+98000x15 }
      - { series: 'rawserve_version_feature_unknown_total{model="m", version="7", feature="user"}', values: 0+49000x15 }
      - { series: 'rawserve_version_feature_values_total{model="m", version="8", feature="user"}', values: 0+1900x15 }
      - { series: 'rawserve_version_feature_unknown_total{model="m", version="8", feature="user"}', values: 0+19x15 }
    alert_rule_test:
      - alertname: RawserveCanaryUnknownRate
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, version: "8", feature: item }
            exp_annotations: { summary: The unknown rate of item is over 10 points higher in version 8 of m. }

  - name: one trial request is no past to compare with, and a few large requests are no jump
    interval: 1m
    input_series:
      - { series: 'rawserve_batch_rows_count{model="m"}', values: 0 1+0x59 1001+1000x29 }
      - { series: 'rawserve_batch_rows_sum{model="m"}', values: 0 1+0x59 1001+1000x29 }
      - { series: 'rawserve_batch_squared_rows_total{model="m"}', values: 0 1+0x59 1001+1000x29 }
      - { series: 'rawserve_feature_values_total{model="m", feature="user"}', values: 0 1+0x59 701+700x29 }
      - { series: 'rawserve_feature_missing_total{model="m", feature="user"}', values: 0+0x60 300+300x29 }
      - { series: 'rawserve_feature_unknown_total{model="m", feature="user"}', values: 0+0x60 200+200x29 }
      - { series: 'rawserve_batch_rows_count{model="ranker"}', values: 0+1x90 }
      - { series: 'rawserve_batch_rows_sum{model="ranker"}', values: 0+500x90 }
      - { series: 'rawserve_batch_squared_rows_total{model="ranker"}', values: 0+250000x90 }
      - { series: 'rawserve_feature_values_total{model="ranker", feature="user"}', values: 0+500x90 }
      - { series: 'rawserve_feature_missing_total{model="ranker", feature="user"}', values: 0+0x90 }
      - { series: 'rawserve_feature_unknown_total{model="ranker", feature="user"}', values: 0+0x60 150+150x29 }
    alert_rule_test:
      - { alertname: RawserveMissingRateJumped, eval_time: 85m, exp_alerts: [] }
      - { alertname: RawserveUnknownRateJumped, eval_time: 85m, exp_alerts: [] }

  - name: a number that one large request alone has is no drift
    interval: 1m
    input_series:
      - { series: 'rawserve_distribution_squared_rows_total{model="m", version="1"}', values: 0+5000000x25 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="age", bin="00"}', values: 0.001+0x25 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="age", bin="01"}', values: 0.001+0x25 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="age", bin="missing"}', values: 0.998+0x25 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="age", bin="00"}', values: 0+0x25 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="age", bin="01"}', values: 0+0x5 500+0x19 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="age", bin="missing"}', values: 0+10000x25 }
    alert_rule_test:
      - { alertname: RawserveDrift, eval_time: 25m, exp_alerts: [] }

  - name: a file that replaces another under one version is compared once the old bins have left the window
    interval: 1m
    input_series:
      - { series: 'rawserve_distribution_squared_rows_total{model="m", version="1"}', values: 0+1000x80 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="x", bin="below 1"}', values: 0.5+0x30 stale }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="x", bin="below 1"}', values: 0+500x30 stale }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="x", bin="1 or more"}', values: 0.5+0x30 stale }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="x", bin="1 or more"}', values: 0+500x30 stale }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="x", bin="below 2"}', values: _x31 0.5+0x49 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="x", bin="below 2"}', values: _x31 0+500x49 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="x", bin="2 or more"}', values: _x31 0.5+0x49 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="x", bin="2 or more"}', values: _x31 0+500x49 }
    promql_expr_test:
      - expr: rawserve:distribution_psi:30m
        eval_time: 65m
        exp_samples: [{ labels: 'rawserve:distribution_psi:30m{model="m", version="1", name="x"}', value: 0 }]
    alert_rule_test:
      - { alertname: RawserveDrift, eval_time: 45m, exp_alerts: [] }

  - name: one huge request among many small ones is no drift, and no jump in missing values
    interval: 1m
    input_series:
      - { series: 'rawserve_distribution_squared_rows_total{model="m", version="1"}', values: 0+500x5 25003000+500x24 }
      - { series: 'rawserve_distribution_baseline_rows{model="m", version="1"}', values: 5000+0x30 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="age", bin="00"}', values: 0.5+0x30 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="age", bin="00"}', values: 0+50x30 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="age", bin="01"}', values: 0.5+0x30 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="age", bin="01"}', values: 0+50x5 5300+50x24 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="opt", bin="00"}', values: 1+0x30 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="opt", bin="00"}', values: 0+100x30 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="opt", bin="missing"}', values: 0+0x30 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="opt", bin="missing"}', values: 0+0x5 5000+0x24 }
    alert_rule_test:
      - { alertname: RawserveDrift, eval_time: 30m, exp_alerts: [] }
      - { alertname: RawserveMissingRateJumped, eval_time: 30m, exp_alerts: [] }

  - name: a rare flag that is stuck alerts, but not one that is rarer than before, nor in a few rows
    interval: 1m
    input_series:
      - { series: 'rawserve_distribution_squared_rows_total{model="m", version="1"}', values: 0+200x30 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="stuck", bin="00"}', values: 0.96+0x30 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="stuck", bin="00"}', values: 0+200x30 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="stuck", bin="01"}', values: 0.04+0x30 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="stuck", bin="01"}', values: 0+0x30 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="rarer", bin="00"}', values: 0.96+0x30 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="rarer", bin="00"}', values: 0+198x30 }
      - { series: 'rawserve_distribution_baseline{model="m", version="1", name="rarer", bin="01"}', values: 0.04+0x30 }
      - { series: 'rawserve_distribution_total{model="m", version="1", name="rarer", bin="01"}', values: 0+2x30 }
      - { series: 'rawserve_distribution_squared_rows_total{model="quiet", version="1"}', values: 0+15x30 }
      - { series: 'rawserve_distribution_baseline{model="quiet", version="1", name="stuck", bin="00"}', values: 0.96+0x30 }
      - { series: 'rawserve_distribution_total{model="quiet", version="1", name="stuck", bin="00"}', values: 0+15x30 }
      - { series: 'rawserve_distribution_baseline{model="quiet", version="1", name="stuck", bin="01"}', values: 0.04+0x30 }
      - { series: 'rawserve_distribution_total{model="quiet", version="1", name="stuck", bin="01"}', values: 0+0x30 }
    alert_rule_test:
      - alertname: RawserveDrift
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, model: m, version: "1", name: stuck }
            exp_annotations: { summary: stuck has drifted from the baseline of version 1 of m. }
