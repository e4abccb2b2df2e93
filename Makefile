PYTHON ?= python3
BIN := .conda/bin

.PHONY: env demo test lint gpu-check

env: .conda/.ready

.conda/.ready: environment.yml setup.py scripts/make_env.py
	$(PYTHON) -m venv --clear build/bootstrap
	build/bootstrap/bin/pip install --quiet py-rattler pyyaml
	build/bootstrap/bin/python scripts/make_env.py .conda
	rm -r build/bootstrap
	@# conda-forge's builds trail these releases, and its Pillow cannot decode AVIF.
	$(BIN)/python -m pip install --quiet --force-reinstall numpy pillow pyyaml tqdm
	$(BIN)/python -m pip install --quiet --editable '.[app,export,visualizer,dev]'
	@# Conda packages contain no valid bytecode, and a container may not write any on import.
	-$(BIN)/python -W ignore -m compileall -qq -j0 .conda/lib/python3.??
	touch $@

demo: env
	$(BIN)/recant demo

# One single-threaded worker per core.
test: env
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/python -m pytest \
		--numprocesses auto --maxprocesses 4 --dist worksteal

gpu-check: env
	$(BIN)/python benchmarks/gpu_check.py

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
