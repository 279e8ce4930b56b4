PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup zoo test lint nightly support causes

setup: $(READY)

$(READY): pyproject.toml ci/constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint ci/constraints.txt --editable ".[dev]"
	touch $@

# The commit tier. Further pytest options go in ARGS.
zoo: $(READY)
	$(BIN)/pytest -k test_generate_compile -n logical $(ARGS)

# The harness's own tests, with a small slice of the zoo.
test: $(READY)
	$(BIN)/pytest tests/harness_tests -n logical --dist worksteal -m "not slow" $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	ci/lint-workflows.sh

# Every architecture with Inductor and CUDA graphs. Needs a GPU.
nightly: $(READY)
	ci/nightly.sh $(ARGS)

# Reproduces every recorded failure without the shrinker, the slow ones included.
causes: $(READY)
	$(BIN)/pytest tests/harness_tests/test_causes.py $(ARGS)

# The run from which the flags come: every architecture with Inductor, on the CPU.
support: $(READY)
	$(BIN)/pytest -k test_generate_compile -n logical --zoo-backend inductor --zoo-device cpu \
		--zoo-report reports/inductor-cpu.json $(ARGS)
