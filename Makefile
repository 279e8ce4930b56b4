PYTHON ?= python3
BASE_PYTHON = $(if $(filter file,$(origin PYTHON)),"$$(ci/python.sh)",$(PYTHON))
MINUTES ?= 9
GPU_PYTHON ?= 3.12
GPU_MACHINE ?= x86_64
BIN := .venv/bin
READY := .venv/.ready
# Without -c, pytest would take an existing file among ARGS, such as an earlier record, for the project's root.
PYTEST := $(BIN)/pytest -c pyproject.toml
SUPPORT_TABLE := $(BIN)/compilezoo report reports/inductor-cpu.json --branches reports/branches.json --support reports/support.md
export PATH := $(PATH):$(CURDIR)/.venv/tools/bin

.PHONY: setup zoo test slow lint nightly gpu gpu-bundle causes fixes support scenarios branches picture bugs tables history bench mutations audit seeds generic timm

setup: $(READY)
	ci/tools.sh compiler

$(READY): pyproject.toml ci/constraints.txt
	test -x $(BIN)/python || $(BASE_PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint ci/constraints.txt --editable ".[dev]"
	touch $@

# The commit tier. Further pytest options go in ARGS.
zoo: setup
	$(PYTEST) -k test_generate_compile -n logical $(ARGS)

# The harness's own tests, with a small slice of the zoo.
test: setup
	ci/tools.sh browser
	$(PYTEST) tests/harness_tests -n logical --dist worksteal -m "not slow" $(ARGS)

# The harness's tests that `test` leaves out.
slow: setup
	$(PYTEST) tests/harness_tests -n logical --dist worksteal -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python ci/tables.py --check
	ci/lint-workflows.sh

# Every architecture with Inductor and CUDA graphs. Needs a GPU.
nightly: setup
	ci/nightly.sh $(ARGS)

# The same for a rented machine: offline, within a time limit, and resumable. It installs nothing.
gpu:
	@PYTHON="$(PYTHON)" ci/gpu.sh --minutes $(MINUTES) $(ARGS)

# The wheels that `gpu` needs on a machine that has only torch and transformers.
gpu-bundle:
	PYTHON="$(PYTHON)" ci/gpu-bundle.sh $(GPU_PYTHON) $(GPU_MACHINE)

# Reproduces every recorded failure without the shrinker, the slow ones included.
causes: setup
	$(PYTEST) tests/harness_tests/registry/causes $(ARGS)

# Verifies each fix alone, and all together, on a copy of transformers. ARGS can name causes, --alone or --together.
fixes: setup
	$(BIN)/python ci/fixes.py $(ARGS)

# The run from which the flags come: every architecture with Inductor on the CPU, and the predictions of `capture`.
support: setup
	$(PYTEST) -k test_generate_compile -n logical --zoo-tier nightly --zoo-device cpu --zoo-scenario forward,capture \
		--zoo-upstream --zoo-report reports/inductor-cpu.json $(ARGS)
	$(SUPPORT_TABLE)

# The whole nightly tier on the CPU, every scenario included.
scenarios: setup
	$(PYTEST) -k test_generate_compile -n logical --zoo-tier nightly --zoo-device cpu \
		--zoo-report reports/local/nightly-cpu.json $(ARGS)

# Which branches of each decode step do the variants and switches reach?
branches: $(READY)
	$(BIN)/python ci/branches.py reports/branches.json
	$(SUPPORT_TABLE)

# The README's picture of the HTML report.
picture: setup
	ci/tools.sh browser
	$(BIN)/python ci/picture.py reports/inductor-cpu.json docs/report.png

bugs: $(READY)
	$(BIN)/python -m compilezoo.reports.bugs reports/bugs.md

# The manual's tables of scenarios, from their records.
tables: $(READY)
	$(BIN)/python ci/tables.py

# Does it find the bugs that transformers has had? Installs each release of ci/history.toml apart.
history:
	$(PYTHON) ci/history.py $(ARGS)

# How fast is it? Needs an idle machine. ARGS can name some of its runs, and --cold leaves the warm ones out.
bench: setup
	$(BIN)/python ci/bench.py $(ARGS)

# Is --zoo-changed sound? Seeded edits to a copy of transformers. Their number and the seed go in ARGS.
mutations: $(READY)
	$(BIN)/python ci/mutations.py $(ARGS)

# Can the check fail? Plants faults in every supported architecture.
audit: $(READY)
	$(BIN)/compilezoo audit $(ARGS)

# Does it raise false alarms? Ten seeds: the static cache on all, compiled on a sample.
seeds: $(READY)
	$(BIN)/compilezoo repeat --seeds 10 --backend none --variant all
	$(BIN)/compilezoo repeat --seeds 10 --backend aot_eager --sample 40

# How far do the generic shrinker and builders get? Classes that need their overrides fail; the summary is the answer.
generic: $(READY)
	-$(PYTEST) -k test_generate_compile_model_forward -n logical --zoo-no-overrides --zoo-backend eager --zoo-scenario forward \
		--zoo-device cpu --zoo-retries 0 --tb=no --zoo-report reports/local/generic.json $(ARGS)

# The classes that need timm, in an environment of their own: torchvision needs another torch, of several gigabytes.
timm:
	test -x .venv-timm/bin/python || $(PYTHON) -m venv .venv-timm
	.venv-timm/bin/python -m pip install --quiet --requirement ci/timm.txt --editable .
	.venv-timm/bin/compilezoo check Gemma3nForConditionalGeneration fast_vlm perception_lm --json reports/inductor-cpu-timm.json
