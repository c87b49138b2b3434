# The distribution's Python is an optimised build. One from pyenv is not, and takes a quarter longer.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3.1[123]) python3)
SCHEDULER ?= slurm
BIN := .venv/bin
PROVISION := PYTHONPATH=shared $(PYTHON) -m nodetide.local.provision
# Container images set this. The tests' many processes would then each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo check test test-long pytest lint bench lock generate schema

setup:
	@$(PROVISION) product

demo: setup
	@exec $(BIN)/nodetide demo --scheduler $(SCHEDULER) $(if $(SLURM_FROM),--slurm-from $(SLURM_FROM))

# The tests of one file share a stack, and much of their time is waiting, so several files run side by side.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

check:
	@$(PROVISION) tests
	@$(MAKE) --no-print-directory --jobs 2 lint pytest DEPTH=quick SELECT='-n 3 --ignore tests/end_to_end -m "not daemons and not other_python"'

test:
	@$(PROVISION) tests
	@$(MAKE) --no-print-directory --jobs 2 lint pytest DEPTH=usual SELECT='-n 5 -m "not long"'

test-long:
	@$(PROVISION) long-tests
	@$(MAKE) --no-print-directory pytest DEPTH=long SELECT='-n 3 -m "long or search"'

pytest:
	TEST_DEPTH=$(DEPTH) $(PYTEST) $(SELECT)

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench:
	@$(PROVISION) tests
	$(BIN)/python benchmarks/hook_time.py
	$(BIN)/python benchmarks/event_to_call.py
	$(BIN)/python benchmarks/error_to_requeue.py
	$(BIN)/python benchmarks/job_start.py
	$(BIN)/python benchmarks/apply_to_sinfo.py
	$(BIN)/python benchmarks/agent_cost.py
	$(BIN)/python benchmarks/provider_time.py
	$(BIN)/python benchmarks/packing_cost.py
	$(BIN)/python benchmarks/admin_time.py
	$(BIN)/python benchmarks/cold_start.py
	$(BIN)/python benchmarks/bursts.py
	$(BIN)/python benchmarks/bulk.py
	$(BIN)/python benchmarks/history_size.py
	$(BIN)/python benchmarks/job_costs.py
	$(BIN)/python benchmarks/slurm_load.py
	$(BIN)/python benchmarks/beside_a_peer.py
	$(BIN)/python benchmarks/vanished_to_requeue.py
	$(BIN)/python benchmarks/sleeping_functions.py
	$(BIN)/python benchmarks/replay_time.py $(TRACE)

LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
lock:
	$(LOCK) pyproject.toml --all-extras -o requirements-dev.txt
	$(LOCK) --group app -c requirements-dev.txt -o requirements.txt
	$(LOCK) --group head -c requirements-dev.txt -o requirements-head.txt

generate schema:
	$(BIN)/nodetide schema > docs/cluster.schema.json
	$(BIN)/nodetide schema --api > docs/openapi.json
	$(BIN)/python -m nodetide.cli.help_pages > shared/nodetide/cli/help.json
	$(BIN)/python -m nodetide.cli.clusters.key_reference > docs/reference/cluster-keys.md
	$(BIN)/python -m nodetide.local.bicep build --no-restore infra/main.bicep
