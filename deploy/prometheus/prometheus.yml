global:
  scrape_interval: 5s

scrape_configs:
  - job_name: rawserve
    static_configs:
      - targets: ["rawserve:8000"]
