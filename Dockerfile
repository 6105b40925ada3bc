# NVIDIA's libraries come as wheels, so the base needs only Python. The host's driver arrives with --gpus all.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY service service
COPY models models
RUN python3 -m venv /opt/rawserve && /opt/rawserve/bin/pip install --no-cache-dir -c constraints.txt ".[cuda]"

FROM ${BASE}
COPY --from=build /opt/rawserve /opt/rawserve
ENV PATH=/opt/rawserve/bin:$PATH \
    ORT_DISABLE_TELEMETRY=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAWSERVE_PATH=/models \
    RAWSERVE_HOST=0.0.0.0 \
    RAWSERVE_DEVICE=cuda
RUN mkdir /models
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["rawserve", "serve"]
