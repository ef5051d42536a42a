PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
READY := .venv/.installed
TYPESCRIPT := clients/typescript
OPENSEARCH_PREFIX ?= $(CURDIR)/.tools/opensearch
KUBERNETES_PREFIX ?= $(CURDIR)/.tools/kubernetes
BUF := $(TYPESCRIPT)/node_modules/.bin/buf

.PHONY: install demo bench test test-arm test-compilers test-engines test-kubernetes wheels lint stubs dashboard typescript proto proto-release

install: $(READY)

demo: $(RUNNABLE)
	$(BIN)/rerankd demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

test-arm: $(READY)
	TEST_TOOLCHAINS=1 $(BIN)/pytest tests/models/kernel/test_arm.py

test-compilers: $(READY)
	TEST_TOOLCHAINS=1 $(BIN)/pytest tests/models/kernel/test_compilers.py

test-engines: $(READY) $(if $(TEST_OPENSEARCH_URL),,$(OPENSEARCH_PREFIX)/bin/opensearch)
	OPENSEARCH_PREFIX=$(OPENSEARCH_PREFIX) $(BIN)/pytest tests/index/remote

$(OPENSEARCH_PREFIX)/bin/opensearch:
	micromamba create --quiet --yes --prefix $(OPENSEARCH_PREFIX) --channel conda-forge opensearch=3.5.0

test-kubernetes: $(READY) $(KUBERNETES_PREFIX)/bin/kube-apiserver
	KUBERNETES_PREFIX=$(KUBERNETES_PREFIX) $(BIN)/pytest tests/deploy/test_control_plane.py

$(KUBERNETES_PREFIX)/bin/kube-apiserver:
	micromamba create --quiet --yes --prefix $(KUBERNETES_PREFIX) --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd

wheels: $(READY)
	$(BIN)/python service/deploy/check_wheels.py

bench: $(READY) .bench/peers/.installed
	$(BIN)/python -m rerankd_loadtest.bench speed

.bench/peers/.installed: loadtest/peers.txt
	$(PYTHON) -m venv .bench/peers
	.bench/peers/bin/pip install --quiet -r loadtest/peers.txt
	touch $@

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python proto/generate.py --check

stubs: $(READY)
	$(BIN)/python proto/generate.py

typescript: $(TYPESCRIPT)/dist/index.js

$(TYPESCRIPT)/dist/index.js: $(addprefix $(TYPESCRIPT)/,package-lock.json src/index.ts) proto/rerankd/v1/search.proto
	cd $(TYPESCRIPT) && npm ci --no-audit --no-fund

proto: typescript
	$(BUF) lint proto
	$(BUF) breaking proto --against proto/released.binpb

proto-release: proto
	$(BUF) build proto --exclude-source-info -o proto/released.binpb

dashboard: $(READY)
	$(BIN)/python service/deploy/grafana/make_dashboard.py

# torch goes in first, at the tested release, so that the project's open range does not fetch another.
define install
$(PYTHON) -m venv .venv
$(BIN)/pip install --quiet $(PIP_FLAGS) torch==2.13.0
$(BIN)/pip install --quiet $(PIP_FLAGS) -e '$(1)'
endef

$(RUNNABLE): pyproject.toml
	$(call install,.)
	touch $@

$(READY): pyproject.toml
	$(call install,.[dev])
	touch $(RUNNABLE) $@
