PYTHON ?= python3
ARGS ?=
export ORT_DISABLE_TELEMETRY = 1
# As pip does, trust the certificates that the system trusts, and compile each package to bytecode once.
export UV_SYSTEM_CERTS ?= 1
export UV_COMPILE_BYTECODE ?= 1

BIN = .venv/bin
SERVE_BIN = .venv-serve/bin
# NVIDIA's libraries are 1.25 GB, so only a host with a driver gets them.
CUDA = $(if $(shell command -v nvidia-smi),cuda)
comma = ,

BUILD_BIN = .venv-build/bin
UV = $(BUILD_BIN)/uv
INSTALL = $(UV) pip install -q -c constraints.txt --build-constraints tools/requirements.txt
RUN_CARGO = $(BUILD_BIN)/python tools/toolchain.py
# Every environment imports this one file. The folders are listed too, so that deleting a source counts as a change.
CORE = service/rawserve/_core.abi3.so
CRATE = service/core/Cargo.toml service/core/Cargo.lock $(shell find service/core/src ! -name '.*')

.PHONY: serve install core proto docs test test-scores test-oldest image-test deploy-test lint bench bench-accuracy bench-all bench-bodies bench-compact bench-gpu bench-ranking bench-training soak overload scale streaming fuzz fuzz-core

serve: core .venv-serve/installed
	$(SERVE_BIN)/rawserve serve $(ARGS)

install: core .venv/installed

core: $(CORE)

# The descriptor that the service loads. A test checks that it is that of the .proto file.
proto: .venv-clients/installed
	.venv-clients/bin/python -m grpc_tools.protoc -I service/rawserve/grpc -o service/rawserve/grpc/inference.binpb inference.proto

# The manual, and the files that it links to.
MANUAL = README.md CHANGELOG.md CONTRIBUTING.md docs deploy models/recipes service/rawserve/_core.pyi service/rawserve/grpc/inference.proto

docs: .venv-docs/installed
	rm -rf build/manual && mkdir -p build/manual
	tar -c $(MANUAL) | tar -x -C build/manual
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" mkdocs build

# One thread each, because two test processes already fill two cores. The tests start hundreds of processes, each of
# which would compile the source again where PYTHONDONTWRITEBYTECODE is set.
test: install .venv-clients/installed
	$(RUN_CARGO) test --locked -q
	$(BIN)/python -m compileall -q service/rawserve models/rawmodel
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# Training on whole public data sets, which RAWMODEL_TEST_DATA names.
test-scores: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -m scores -rP $(ARGS)

# The same tests as `test`, with the oldest version that pyproject.toml allows of each library that the product needs.
test-oldest: core .venv-oldest/installed .venv-clients/installed
	OMP_NUM_THREADS=1 .venv-oldest/bin/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

IMAGE_TESTS = tests/deploy/test_image.py tests/deploy/test_compose.py

image-test: install
	$(BIN)/pytest -m deploy --timeout=3600 -s $(IMAGE_TESTS) $(ARGS)

deploy-test: install
	$(INSTALL) -p .venv -e ".[browser,spark]"
	$(BIN)/pytest -m deploy --timeout=1800 tests/deploy $(IMAGE_TESTS:%=--ignore=%) $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(RUN_CARGO) fmt --check
	$(RUN_CARGO) clippy --locked --all-targets -- -D warnings

bench: install .venv-peers/installed
	$(INSTALL) -p .venv -e ".[bench]"
	$(BIN)/python -m loadtest.compare $(ARGS)

# ARGS starts with the two folders that docs/training-results.md describes.
bench-accuracy: install
	OMP_NUM_THREADS=1 $(BIN)/python -m loadtest.accuracy $(ARGS)

bench-all: install
	OMP_NUM_THREADS=1 $(BIN)/python -m loadtest.matrix $(ARGS)

bench-bodies: install
	$(BIN)/python -m loadtest.worst $(ARGS)

bench-compact: install
	OMP_NUM_THREADS=1 $(BIN)/python -m loadtest.compact $(ARGS)

bench-ranking: install .venv-peers/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m loadtest.ranking $(ARGS)

bench-training: install
	$(BIN)/python -m loadtest.training $(ARGS)

GPU_SERVERS = rawserve,rawserve-embeddings-cpu,rawserve-no-kernels,mosec

# The tests that need a GPU, the session by batch size in each form, and then those forms and Mosec over HTTP.
bench-gpu: install .venv-peers/installed
	$(INSTALL) -p .venv -e ".[bench]"
	$(if $(CUDA),$(INSTALL:constraints.txt=loadtest/peers/requirements.txt) -p .venv-peers "onnxruntime-gpu[cuda$(comma)cudnn]")
	$(BIN)/rawserve inspect models/demo/demo.onnx --device cuda | grep -E '^(provider|runs)'
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 4 --dist loadfile -m gpu
	$(BIN)/python -m loadtest.providers
	$(BIN)/python -m loadtest.compare --device cuda --cores 3 --only $(GPU_SERVERS) --mosec-ranking 4,8 $(ARGS)

soak: install
	$(BIN)/python -m loadtest.soak $(ARGS)

overload: install
	$(BIN)/python -m loadtest.overload $(ARGS)

scale: install
	$(BIN)/python -m loadtest.large $(ARGS)

streaming: install
	$(BIN)/python -m loadtest.streaming $(ARGS)

FUZZ_TARGETS = bodies tensors cells lines arrays documents manifests
COVERAGE = level=3 inline-8bit-counters pc-table trace-compares

fuzz: install fuzz-core
	$(INSTALL) -p .venv -e ".[fuzz]"
	for target in $(FUZZ_TARGETS); do \
		$(BIN)/python -m fuzz $$target --core build/fuzz/core/release/lib_core.so $(ARGS) || exit; \
	done
	$(BIN)/python -m fuzz.schema

# A copy of the core that tells the fuzzer which branches an input took, and that panics on overflow.
fuzz-core: | .venv-build/installed
	CARGO_PROFILE_RELEASE_LTO=false CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS=true \
		$(RUN_CARGO) rustc --release --locked --target-dir $(CURDIR)/build/fuzz/core -- \
		-Cpasses=sancov-module $(COVERAGE:%=-Cllvm-args=-sanitizer-coverage-%)

$(CORE): $(CRATE) setup.py | .venv-build/installed
	$(BUILD_BIN)/python setup.py -q build_ext --inplace
	touch -c $@

# The one environment that pip fills. Its uv fills the others.
.venv-build/installed: tools/requirements.txt
	$(PYTHON) -m venv .venv-build
	$(BUILD_BIN)/pip install -q --disable-pip-version-check -r $<
	touch $@

.venv/pyvenv.cfg .venv-serve/pyvenv.cfg .venv-oldest/pyvenv.cfg .venv-clients/pyvenv.cfg .venv-peers/pyvenv.cfg .venv-docs/pyvenv.cfg:
	$(PYTHON) -m venv --without-pip $(@D)

# KServe's client pins versions that clash with the service's.
.venv-clients/installed: tests/clients/requirements.txt | .venv-clients/pyvenv.cfg .venv-build/installed
	$(UV) pip install -q -p $(@D) -r $<
	touch $@

.venv-peers/installed: loadtest/peers/requirements.txt | .venv-peers/pyvenv.cfg .venv-build/installed
	$(UV) pip install -q -p $(@D) -r $<
	touch $@

.venv-docs/installed: tools/docs-requirements.txt | .venv-docs/pyvenv.cfg .venv-build/installed
	$(INSTALL) -p $(@D) -r $<
	touch $@

# These wait for the core, because uv would compile it in silence.
.venv-serve/installed: pyproject.toml setup.py constraints.txt | .venv-serve/pyvenv.cfg $(CORE)
	$(INSTALL) -p $(@D) -e ".[grpc$(CUDA:%=$(comma)%)]"
	touch $@

.venv-oldest/installed: pyproject.toml setup.py | .venv-oldest/pyvenv.cfg $(CORE)
	$(UV) pip compile -q -p $(@D) --extra train --extra grpc --resolution lowest-direct --no-deps pyproject.toml > $(@D)/oldest.txt
	$(INSTALL:constraints.txt=$(@D)/oldest.txt) -p $(@D) -e ".[train,grpc,dev]"
	touch $@

.venv/installed: pyproject.toml setup.py constraints.txt | .venv/pyvenv.cfg $(CORE)
	$(INSTALL) -p $(@D) -e ".[train,grpc,dev$(CUDA:%=$(comma)%)]"
	touch $@
