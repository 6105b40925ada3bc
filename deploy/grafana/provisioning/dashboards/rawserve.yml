apiVersion: 1
providers:
  - name: rawserve
    type: file
    options:
      path: /var/lib/grafana/dashboards
