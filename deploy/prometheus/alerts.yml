groups:
  - name: rawserve
    rules:
      # Rules run in order, so those that record come first.
      - record: rawserve:distribution_rows:30m
        expr: sum by (model, version, name, bin) (increase(rawserve_distribution_total[30m]))

      # The rows of one request are often alike, as a user's candidates are, so a batch counts as one draw. Where a few
      # batches hold most of the rows there are fewer: this is Kish's effective sample size.
      - record: rawserve:distribution_draws:30m
        expr: |
          max without (name) (sum without (bin) (rawserve:distribution_rows:30m)) ^ 2
            / sum by (model, version) (increase(rawserve_distribution_squared_rows_total[30m]))

      - record: rawserve:distribution_value_draws:30m
        expr: |
          sum without (bin) (rawserve:distribution_rows:30m{bin!="missing"})
            / sum without (bin) (rawserve:distribution_rows:30m)
            * on (model, version) group_left rawserve:distribution_draws:30m

      - record: rawserve:draws:10m
        expr: |
          sum by (model) (increase(rawserve_batch_rows_sum[10m])) ^ 2
            / sum by (model) (increase(rawserve_batch_squared_rows_total[10m]))

      # Shares are of the values, since missing ones have their own alert. Where one version has stood for two files,
      # the window holds the bins of both, and has no shares.
      - record: rawserve:distribution_share:30m
        expr: |
          rawserve:distribution_rows:30m{bin!="missing"}
            / ignoring (bin) group_left () (sum without (bin) (rawserve:distribution_rows:30m{bin!="missing"}) >= 200)
          and on (model, version, name) (
            count without (bin) (rawserve:distribution_rows:30m)
              == min by (model, version, name) (count without (bin) (rawserve_distribution_baseline))
          )

      - record: rawserve:distribution_share:baseline
        expr: |
          max by (model, version, name, bin) (rawserve_distribution_baseline{bin!="missing"})
            / ignoring (bin) group_left sum without (bin) (
              max by (model, version, name, bin) (rawserve_distribution_baseline{bin!="missing"})
            )

      # The population stability index, as in service/rawserve/artifact/drift.py.
      - record: rawserve:distribution_psi:30m
        expr: |
          sum without (bin) (
            (clamp_min(rawserve:distribution_share:30m, 0.001) - clamp_min(rawserve:distribution_share:baseline, 0.001))
            * ln(clamp_min(rawserve:distribution_share:30m, 0.001) / clamp_min(rawserve:distribution_share:baseline, 0.001))
          )

      - record: rawserve:version_unknown_rate:10m
        expr: |
          sum by (model, version, feature) (increase(rawserve_version_feature_unknown_total[10m]))
            / (sum by (model, version, feature) (increase(rawserve_version_feature_values_total[10m])) >= 200)

      - record: rawserve:missing_rate:10m
        expr: |
          sum by (model, feature) (rate(rawserve_feature_missing_total[10m]))
            / on (model) group_left sum by (model) (rate(rawserve_batch_rows_sum[10m]))

      # Four standard errors of the difference between a rate of the last 10 minutes and that of the earlier six hours.
      - record: rawserve:rate_margin:10m
        expr: |
          2 * sqrt(
            1 / rawserve:draws:10m
            + sum by (model) (increase(rawserve_batch_squared_rows_total[6h] offset 30m))
              / sum by (model) (increase(rawserve_batch_rows_sum[6h] offset 30m)) ^ 2
          )

      - alert: RawserveDown
        expr: up{job=~".*rawserve.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      # With every pod gone there is no target left to be down.
      - alert: RawserveAbsent
        expr: absent(up{job=~".*rawserve.*"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus has no rawserve to scrape.

      # A 4xx is the client's fault, and a 503 has its own alert.
      - alert: RawserveErrors
        expr: |
          sum by (model) (rate(rawserve_requests_total{status=~"500|504"}[5m]))
            / sum by (model) (rate(rawserve_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of requests to {{ $labels.model }} fail or time out. See the server's log."

      # Some clients always send bad rows, so a model is compared with its own past, or with none if it has no past.
      - alert: RawserveBadRequestsJumped
        expr: |
          (
            sum by (model) (rate(rawserve_requests_total{status="400"}[5m]))
              / sum by (model) (rate(rawserve_requests_total[5m]))
            - (
              sum by (model) (rate(rawserve_requests_total{status="400"}[6h] offset 30m))
                / (sum by (model) (rate(rawserve_requests_total[6h] offset 30m)) > 0)
              or 0 * sum by (model) (rate(rawserve_requests_total[5m]))
            )
          ) > 0.05
          and sum by (model) (increase(rawserve_requests_total{model!="", status="400"}[5m])) > 10
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "The share of 400s from {{ $labels.model }} rose by over 5 points. See rawserve_schema_changed."

      # A small canary's errors vanish in its model's, so each version is compared with the best one that takes traffic.
      - alert: RawserveCanaryErrors
        expr: |
          (
            sum by (model, version) (rate(rawserve_version_requests_total{status=~"400|413|5.."}[5m]))
              / sum by (model, version) (rate(rawserve_version_requests_total[5m]))
            - on (model) group_left min by (model) (
              sum by (model, version) (rate(rawserve_version_requests_total{status=~"400|413|5.."}[5m]))
                / sum by (model, version) (rate(rawserve_version_requests_total[5m]))
              and max by (model, version) (rawserve_traffic_share) > 0
            )
          ) > 0.02
          and max by (model, version) (rawserve_traffic_share) > 0
          and sum by (model, version) (increase(rawserve_version_requests_total{status=~"400|413|5.."}[5m])) > 5
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} fails over 2 points more requests than another."

      - alert: RawserveSlow
        expr: |
          histogram_quantile(0.99, sum by (model, le) (rate(rawserve_request_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The p99 of {{ $labels.model }} is over 250 ms. See the time by stage."

      - alert: RawserveShedding
        expr: |
          sum by (model) (rate(rawserve_requests_total{status="503"}[5m]))
            / sum by (model) (rate(rawserve_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of requests to {{ $labels.model }} get 503. If the queue is full, add replicas."

      # `increase` cannot see a failure that came before a series' first scrape; the second half can.
      - alert: RawserveReloadFailed
        expr: |
          increase(rawserve_model_loads_total{result="failure"}[15m]) > 0
          or (
            rawserve_model_loads_total{result="failure"} > 0
            unless last_over_time(rawserve_model_loads_total{result="failure"}[1h] offset 15m)
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} could not load a file of {{ $labels.model }}. Its log says why."

      # Remove this rule where the CPU is what you intend.
      - alert: RawserveOnCpu
        expr: rawserve_model_info{provider="CPUExecutionProvider"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs {{ $labels.model }} on the CPU. Its log says why."

      # Some features always have many unknown values, so each is compared with its own past. Here and below, a
      # feature that is often missing has fewer draws, and so a wider margin.
      - alert: RawserveUnknownRateJumped
        expr: |
          (
            sum by (model, feature) (rate(rawserve_feature_unknown_total[10m]))
              / sum by (model, feature) (rate(rawserve_feature_values_total[10m]))
            -
            sum by (model, feature) (rate(rawserve_feature_unknown_total[6h] offset 30m))
              / sum by (model, feature) (rate(rawserve_feature_values_total[6h] offset 30m))
          ) > 0.1 + rawserve:rate_margin:10m / on (model) group_right sqrt(1 - rawserve:missing_rate:10m)
          and sum by (model, feature) (increase(rawserve_feature_values_total[10m])) > 200
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The unknown rate of {{ $labels.feature }} in {{ $labels.model }} rose by over 10 points."

      # A small canary's unknown values vanish in its model's, so it is compared with the version that has the most
      # traffic. The difference must pass 10 points by four standard errors.
      - alert: RawserveCanaryUnknownRate
        expr: |
          (
            rawserve:version_unknown_rate:10m - 0.1
            - on (model, feature) group_left min by (model, feature) (
              rawserve:version_unknown_rate:10m
              and on (model, version) (
                max by (model, version) (rawserve_traffic_share)
                  == on (model) group_left max by (model) (rawserve_traffic_share)
              )
            )
          ) * on (model, feature) group_left sqrt(1 - rawserve:missing_rate:10m)
          > on (model, version) group_left () (
            2 / sqrt(
              sum by (model, version) (increase(rawserve_version_requests_total{status="200"}[10m]))
                * on (model) group_left rawserve:draws:10m
                / on (model) group_left sum by (model) (increase(rawserve_batch_rows_count[10m]))
            )
            and max by (model, version) (rawserve_traffic_share) > 0
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The unknown rate of {{ $labels.feature }} is over 10 points higher in version {{ $labels.version }} of {{ $labels.model }}."

      # Every feature is compared with its own past, and a number also with its baseline, which needs no history.
      # The second comparison with the past spares a new feature, whose past has the model's rows but none of its own.
      - alert: RawserveMissingRateJumped
        expr: |
          max by (model, feature) (
            (
              rawserve:missing_rate:10m
              - sum by (model, feature) (rate(rawserve_feature_missing_total[6h] offset 30m))
                / on (model) group_left sum by (model) (rate(rawserve_batch_rows_sum[6h] offset 30m))
            ) > on (model) group_left () (0.1 + rawserve:rate_margin:10m)
            and on (model) sum by (model) (increase(rawserve_batch_rows_sum[10m])) >= 200
            and (
              sum by (model, feature) (rate(rawserve_feature_missing_total[10m]))
                / sum by (model, feature) (rate(rawserve_feature_values_total[10m]))
              > 1.4 * sum by (model, feature) (rate(rawserve_feature_missing_total[6h] offset 30m))
                / sum by (model, feature) (rate(rawserve_feature_values_total[6h] offset 30m))
            )
            or label_replace(
              (
                sum by (model, version, name) (rawserve:distribution_rows:30m{bin="missing", name!~"outputs[.].*"})
                  / (sum by (model, version, name) (rawserve:distribution_rows:30m) >= 200)
                - max by (model, version, name) (rawserve_distribution_baseline{bin="missing"})
              ) > on (model, version) group_left () (
                0.1 + 2 * sqrt(
                  1 / rawserve:distribution_draws:30m
                  + 1 / max by (model, version) (rawserve_distribution_baseline_rows)
                )
              ),
              "feature", "$1", "name", "(.*)"
            )
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The missing rate of {{ $labels.feature }} in {{ $labels.model }} rose by over 10 points."

      # The second half is for a rare flag that is stuck, whose PSI stays low.
      - alert: RawserveDrift
        expr: |
          rawserve:distribution_psi:30m > 0.25 + 50 / rawserve:distribution_value_draws:30m
          or rawserve:distribution_psi:30m and (
            sum without (bin) (1 - rawserve:distribution_share:baseline and rawserve:distribution_share:30m == 1)
              > 0.02 + 25 / rawserve:distribution_value_draws:30m
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} has drifted from the baseline of version {{ $labels.version }} of {{ $labels.model }}."

      - alert: RawserveWorkerRestarted
        expr: increase(rawserve_worker_restarts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.instance }} died or froze. Its log says why."

      - alert: RawserveTaskFailing
        expr: increase(rawserve_task_failures_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.task }} task of {{ $labels.instance }} keeps failing. Its log says why."
