PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
READY_TO_TEST := .venv/.ready-to-test
LITELLM := .cache/litellm/bin/litellm
CLIENTS := tests/compatibility/published
CLIENTS_READY := .cache/clients/.ready $(CLIENTS)/node_modules/.ready
FIREFOX_DRIVER := .cache/firefox-driver
SIZE ?= 135m
MODEL := .cache/smollm2-$(SIZE).gguf
SEED ?= 1
TESTS ?=
BROWSER_TESTS = $(shell grep -rlE 'playwright|outside\.browser' tests --include='test_*.py' --exclude-dir=node_modules)
SLOW_TESTS = tests/gateway/cluster tests/gateway/workers $(BROWSER_TESTS)

.PHONY: demo chat fastapi-chat cluster test test-slow lint test-firefox test-install test-clients test-llama test-live model bench bench-relays soak fuzz

demo: $(READY)
	@$(BIN)/tailrace serve --demo --samples

chat: $(READY)
	@$(BIN)/python examples/chat/server.py

fastapi-chat: $(READY) .venv/.ready-for-fastapi
	@$(BIN)/python -m examples.fastapi_chat.demo

cluster: $(READY_TO_TEST)
	@$(BIN)/python -m scripts.cluster

test: lint
	$(BIN)/pytest -n 3 --dist worksteal $(or $(TESTS),$(addprefix --ignore=,$(SLOW_TESTS)))

test-slow: $(READY_TO_TEST)
	$(BIN)/pytest -n 3 --dist worksteal $(SLOW_TESTS)

lint: $(READY_TO_TEST)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-firefox: $(READY_TO_TEST) $(FIREFOX_DRIVER)/playwright
	TAILRACE_TEST_BROWSER=firefox $(BIN)/pytest -o pythonpath='. $(FIREFOX_DRIVER)' $(or $(TESTS),$(BROWSER_TESTS))

test-install: $(READY_TO_TEST)
	$(BIN)/pytest -m install

test-clients: $(READY_TO_TEST)
	@$(MAKE) --no-print-directory --silent --jobs=2 $(CLIENTS_READY)
	$(BIN)/pytest -m clients $(CLIENTS)

test-llama: $(READY_TO_TEST) $(MODEL)
	TAILRACE_TEST_MODEL=$(abspath $(MODEL)) $(BIN)/pytest -m llama

test-live: $(READY_TO_TEST)
	@test -n "$$TAILRACE_LIVE_API_KEY" || { echo "Set TAILRACE_LIVE_API_KEY to the API key that pays for these calls." >&2; exit 2; }
	$(BIN)/pytest -m live

model: $(MODEL)

bench-relays: $(READY_TO_TEST) $(LITELLM)
	$(BIN)/python -m benchmarks.beside
	$(BIN)/python -m benchmarks.beside.growth

bench: bench-relays
	$(BIN)/python -m benchmarks.client_speed
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.large_ledger
	$(BIN)/python -m benchmarks.console_pages
	$(BIN)/python -m benchmarks.cluster_size
	$(BIN)/python -m benchmarks.reconnects
	$(BIN)/python -m benchmarks.workers
	$(BIN)/python -m benchmarks.cache_diagnosis
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.transfers

soak: $(READY_TO_TEST)
	$(BIN)/python -m benchmarks.soak --seconds $(or $(DURATION),600) --seed $(SEED)

fuzz: $(READY_TO_TEST)
	$(BIN)/pip install --quiet 'atheris>=3'
	nice $(BIN)/python -m tests.fuzz --seconds $(or $(DURATION),60)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Tailrace needs Python 3.11 or later: run make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(READY): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(READY_TO_TEST): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(READY)

.venv/.ready-for-fastapi: examples/fastapi_chat/requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

# Playwright 1.66 sends a WebDriver BiDi command that Firefox 153 does not have.
$(FIREFOX_DRIVER)/playwright: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --target $(FIREFOX_DRIVER) 'playwright==1.64.1'

$(LITELLM):
	$(PYTHON) -m venv .cache/litellm
	.cache/litellm/bin/pip install --quiet 'litellm[proxy]==1.108.22'

.cache/clients/.ready: $(CLIENTS)/requirements.txt pyproject.toml
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install --quiet --no-compile --requirement $< --editable .
	@touch $@

$(CLIENTS)/node_modules/.ready: $(CLIENTS)/package.json
	cd $(CLIENTS) && npm install --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

$(MODEL):
	$(PYTHON) -m venv .cache/model-tools
	.cache/model-tools/bin/pip install --quiet gguf huggingface_hub ml_dtypes numpy safetensors
	.cache/model-tools/bin/python scripts/make_test_model.py $@.part $(SIZE)
	mv $@.part $@
