groups:
  - name: rawserve
    rules:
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

      # Some features always have many unknown values, so each is compared with its own past.
      - alert: RawserveUnknownRateJumped
        expr: |
          (
            sum by (model, feature) (rate(rawserve_feature_unknown_total[10m]))
              / sum by (model, feature) (rate(rawserve_feature_values_total[10m]))
            -
            sum by (model, feature) (rate(rawserve_feature_unknown_total[6h] offset 30m))
              / sum by (model, feature) (rate(rawserve_feature_values_total[6h] offset 30m))
          ) > 0.1
          and sum by (model, feature) (increase(rawserve_feature_values_total[10m])) > 200
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The unknown rate of {{ $labels.feature }} in {{ $labels.model }} rose by over 10 points."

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
