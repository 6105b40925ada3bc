global:
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: rawserve
    static_configs:
      - targets: ["rawserve:8000"]
