# NVIDIA's libraries come as wheels, so the base needs only Python 3.11 and apt.
# The host's driver arrives with --gpus all.
ARG BASE=python:3.11-slim-bookworm
ARG SAGEMAKER_ON=gpu

FROM ${BASE} AS runtime
ENV PATH=/opt/rawserve/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    ORT_DISABLE_TELEMETRY=1 \
    RAWSERVE_PATH=/models \
    RAWSERVE_HOST=::
RUN python3 -m venv /opt/rawserve && mkdir /models
EXPOSE 8000
# It asks its own server, whose certificate is for another name, so it does not verify that.
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-c", "\
import http.client as http, os, ssl, sys; \
host = os.getenv('RAWSERVE_HOST'); \
address = '127.0.0.1' if host in (None, '', '::') else host, int(os.getenv('RAWSERVE_PORT') or 8000); \
tls = os.getenv('RAWSERVE_TLS_CERT_FILE') and ssl._create_unverified_context(); \
server = http.HTTPSConnection(*address, context=tls) if tls else http.HTTPConnection(*address); \
server.request('GET', '/readyz'); \
sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["rawserve", "serve"]

# Debian 12's recent Rust is cargo-web. On a base without that package, the build fetches a toolchain.
FROM runtime AS compiler
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends gcc libc6-dev $(apt-cache pkgnames | grep -x cargo-web)

# The dependencies are listed apart from the wheel, so that a change of source does not install them again.
FROM compiler AS build
WORKDIR /src
COPY . .
# An older pip pins the build's own tools by the first variable, and a newer one by the second.
RUN PIP_CONSTRAINT=tools/requirements.txt PIP_BUILD_CONSTRAINT=tools/requirements.txt \
    pip wheel --no-deps --wheel-dir /wheel . \
    && mkdir /gpu /cpu \
    && python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
both = project['dependencies'] + project['optional-dependencies']['grpc']; \
print(*both, sep='\n', file=open('/cpu/requirements.txt', 'w')); \
print(*both, *project['optional-dependencies']['cuda'], sep='\n', file=open('/gpu/requirements.txt', 'w'))" \
    && cat constraints.txt constraints-cuda.txt > /gpu/constraints.txt \
    && cp constraints.txt /cpu \
    && sed -i s/onnxruntime-gpu/onnxruntime/ /cpu/*

FROM runtime AS cpu
COPY --from=build /cpu /opt/install
RUN pip install --only-binary :all: -c /opt/install/constraints.txt -r /opt/install/requirements.txt
COPY --from=build /wheel /opt/install
RUN pip install --no-deps /opt/install/*.whl
ENV RAWSERVE_DEVICE=cpu
USER 10001:10001

FROM runtime AS gpu
COPY --from=build /gpu /opt/install
RUN pip install --only-binary :all: -c /opt/install/constraints.txt -r /opt/install/requirements.txt
COPY --from=build /wheel /opt/install
RUN pip install --no-deps /opt/install/*.whl
# KServe and SageMaker ask for auto, which must not hide a GPU that is paid for but unusable.
# GKE mounts the driver in these folders, and leaves it to the image to look.
ENV RAWSERVE_DEVICE=cuda \
    RAWSERVE_CPU_FALLBACK=false \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

# SageMaker runs `IMAGE serve` as root, and kills it 30 s after SIGTERM. The drain and the timeout fit in that.
# It passes no --gpus, so the image itself must ask for the driver.
FROM ${SAGEMAKER_ON} AS sagemaker
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
ENV RAWSERVE_PATH=/opt/ml/model \
    RAWSERVE_PORT=8080 \
    RAWSERVE_DEVICE=auto \
    NVIDIA_VISIBLE_DEVICES=all \
    RAWSERVE_MAX_REQUEST_ROWS=1000000 \
    RAWSERVE_MAX_REQUEST_VALUES=6000000 \
    RAWSERVE_DRAIN_S=1 \
    RAWSERVE_TIMEOUT_MS=15000
USER root
EXPOSE 8080
HEALTHCHECK NONE
ENTRYPOINT ["/bin/sh", "-c", "RAWSERVE_PORT=${SAGEMAKER_BIND_TO_PORT:-$RAWSERVE_PORT} exec rawserve \"$@\"", "rawserve"]
CMD ["serve"]

# The last target is the default.
FROM gpu
LABEL org.opencontainers.image.title=rawserve
