# MODELS=/folder/of/models docker compose -f docker-compose.yml -f docker-compose.cpu.yml up --build
services:
  rawserve:
    build: { target: cpu }
    image: rawserve:cpu
    deploy: !reset null
