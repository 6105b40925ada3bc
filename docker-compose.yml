# MODELS=/folder/of/models docker compose up
services:
  rawserve:
    build: .
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${MODELS:-./models/demo}:/models:ro"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]
