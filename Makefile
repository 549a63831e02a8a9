PYTHON ?= python3
BIN := .venv/bin
PYTEST ?= $(BIN)/python -m pytest
# The tests often wait for a process, so one more worker than cores keeps them all busy.
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 1, 9))')

.PHONY: run test test-all test-gpu test-cluster test-engines test-hpc test-stacks capture-stacks lint bench catalog schemas docs

run: .venv/.installed
	$(BIN)/validator run matrix.yaml --allow-no-gpu

# WHEELS=1 adds the tests that download a real torch. The tests start validator a thousand times, so it is compiled first.
test: .venv/.dev
	$(BIN)/python -m compileall -q validator
	VALIDATOR_TEST_WHEELS=$(WHEELS) $(PYTEST) -m 'not long' -n $(JOBS) --dist loadgroup $(ARGS)

test-all:
	$(MAKE) test WHEELS=1 ARGS="-m 'long or not long' $(ARGS)"

# LONG=1 adds the sweeps, the test of --speed, the comparison with other tools, and cells through Podman and Slurm.
test-gpu: .venv/.dev
	$(if $(LONG),$(BIN)/python -m pip install --quiet --no-deps env-doctor click nvidia-ml-py)
	$(BIN)/python -m compileall -q validator
	VALIDATOR_TEST_GPU=1 $(PYTEST) tests/gpu $(if $(LONG),,-m 'not long') -n 9 --dist loadfile $(ARGS)

test-cluster: .venv/.dev
	.ci/install-services
	.ci/install-cluster
	VALIDATOR_TEST_CLUSTER=1 VALIDATOR_TEST_WHEELS=1 CI=1 $(PYTEST) tests/cluster $(ARGS)

test-engines: .venv/.dev
	.ci/install-services
	.ci/install-podman 5.8 4.8
	CI=1 $(PYTEST) tests/engines $(ARGS)

test-hpc: .venv/.dev
	.ci/install-services
	.ci/install-apptainer
	.ci/install-slurm
	VALIDATOR_TEST_HPC=1 VALIDATOR_TEST_WHEELS=1 CI=1 $(PYTEST) tests/hpc $(ARGS)

test-stacks: .venv/.dev
	$(BIN)/python -m tests.stacks.scorecard $(ARGS)

capture-stacks: .venv/.dev
	$(BIN)/python -m tests.stacks.capture $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

catalog: .venv/.installed
	$(BIN)/python scripts/update_catalog.py

schemas: .venv/.installed
	for name in matrix report; do $(BIN)/validator schema $$name > schemas/$$name.schema.json; done

docs: .venv/.installed
	$(BIN)/python scripts/document_causes.py > docs/causes.md
	$(BIN)/python scripts/document_fields.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev,kubernetes]'
	touch $@ .venv/.installed
