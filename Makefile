PYTHON ?= python3
ARGS ?=
export ORT_DISABLE_TELEMETRY = 1

BIN = .venv/bin
SERVE_BIN = .venv-serve/bin
# NVIDIA's libraries are 1.25 GB, so only a host with a driver gets them.
CUDA = $(if $(shell command -v nvidia-smi),cuda)
comma = ,

.PHONY: serve install test image-test deploy-test lint bench bench-graph bench-gpu soak overload scale streaming fuzz

serve: .venv-serve/installed
	$(SERVE_BIN)/rawserve serve $(ARGS)

install: .venv/installed

# One thread each, because two test processes already fill two cores.
test: install .venv-clients/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

IMAGE_TESTS = tests/deploy/test_image.py tests/deploy/test_compose.py

image-test: install
	$(BIN)/pytest -m deploy --timeout=3600 -s $(IMAGE_TESTS) $(ARGS)

deploy-test: install
	$(BIN)/pip install -q -c constraints.txt -e ".[browser]"
	$(BIN)/pytest -m deploy --timeout=1800 tests/deploy $(IMAGE_TESTS:%=--ignore=%) $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install .venv-peers/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[bench]"
	$(BIN)/python -m loadtest.compare $(ARGS)

bench-graph: install
	$(BIN)/python -m loadtest.graphs $(ARGS)

bench-gpu: install
	$(BIN)/python -m loadtest.providers $(ARGS)

soak: install
	$(BIN)/python -m loadtest.soak $(ARGS)

overload: install
	$(BIN)/python -m loadtest.overload $(ARGS)

scale: install
	$(BIN)/python -m loadtest.large $(ARGS)

streaming: install
	$(BIN)/python -m loadtest.streaming $(ARGS)

fuzz: install
	$(BIN)/pip install -q -c constraints.txt -e ".[fuzz]"
	$(BIN)/python -m fuzz bodies $(ARGS)
	$(BIN)/python -m fuzz tensors $(ARGS)
	$(BIN)/python -m fuzz manifests $(ARGS)
	$(BIN)/python -m fuzz.schema

# KServe's client pins versions that clash with the service's.
.venv-clients/installed: tests/clients/requirements.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install -q -r $<
	touch $@

.venv-peers/installed: loadtest/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@

.venv-serve/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-serve
	$(SERVE_BIN)/pip install -q -c constraints.txt -e ".$(CUDA:%=[%])"
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[train,dev$(CUDA:%=$(comma)%)]"
	touch $@
