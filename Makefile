PYTHON ?= python3
BIN := .venv/bin
C_FILES := $(shell find launcher plugins emutrace -name '*.[ch]')
DEMO_PACKAGES := gcc libc6-dev python3-venv gcc-aarch64-linux-gnu libc6-dev-arm64-cross
NEW_QEMU := build/qemu-10.2
FROM_CONDA := $(NEW_QEMU) build/actionlint

.PHONY: help demo test test-built test-replay lint docs bench fuzz native demo-packages test-packages clean

help: ## List these verbs
	@grep -h '## ' Makefile | grep -v grep | sed 's/:.*## /\t/'

demo: native ## Trace an Arm program, and report on it
	$(BIN)/emutrace doctor --arch aarch64 >/dev/null || $(BIN)/emutrace fetch qemu
	mkdir -p build
	aarch64-linux-gnu-gcc -O1 -fno-inline -g -static -pthread examples/wordcount.c -o build/wordcount
	$(BIN)/emutrace run --arch aarch64 -o build/demo build/wordcount README.md docs/limits.md docs/names.md
	$(BIN)/emutrace report build/demo.emutrace --tree --min-percent 5

test: test-packages lint $(FROM_CONDA) ## Run the linters and all tests (try ARGS=tests/docs)
	$(BIN)/emutrace doctor >/dev/null || $(BIN)/emutrace fetch qemu
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)
	@for each in $(FROM_CONDA); do [ -e $$each ] || \
		echo "NOT TESTED: what needs $$each. Install micromamba, and run make test again." >&2; done

test-built: test-packages .venv/dev native ## Build a current QEMU, and test on it (5 minutes)
	built=$$($(BIN)/emutrace fetch qemu --build --arch x86_64) && \
		EMUTRACE_QEMU_X86_64=$$built $(BIN)/pytest -n auto tests/plugins/repairs -k x86_64

test-replay: test-packages .venv/dev native $(FROM_CONDA) ## Record and replay all programs of the tests (15 minutes)
	$(BIN)/pytest -n auto --dist worksteal --replay $(ARGS) tests/replay/test_real_programs.py \
		tests/user tests/engine/stacks tests/plugins/repairs tests/provision/container

lint: .venv/dev native ## Check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: native ## Make docs/commands.md again, from the commands' help
	$(BIN)/python scripts/command_reference.py >docs/commands.md

bench: .venv/dev native ## Measure speed, size and memory (75 minutes; try ARGS=--help)
	scripts/install-packages sqlite3 python3 gzip xz-utils valgrind
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/emutrace doctor --arch aarch64 >/dev/null || $(BIN)/emutrace fetch qemu
	$(BIN)/emutrace doctor --vm >/dev/null || $(BIN)/emutrace fetch qemu --system
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: .venv/dev native ## Fuzz all readers under sanitizers (10 minutes; try ARGS="--seconds 60 btf")
	scripts/install-packages clang llvm
	$(BIN)/emutrace doctor --arch aarch64 >/dev/null || $(BIN)/emutrace fetch qemu
	$(BIN)/python -m tests.fuzz $(ARGS)

native: .venv/built ## Compile the plugin and the engine in place

clean: ## Remove all that the other verbs made
	rm -rf .venv build dist *.egg-info emutrace/*.so emutrace/base/c.py*

demo-packages:
	@scripts/install-packages $(DEMO_PACKAGES)

test-packages:
	@scripts/install-packages $(DEMO_PACKAGES) $$(grep -v '^#' tests/apt-packages.txt)

$(BIN)/python: | demo-packages
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py scripts/write_bindings.py $(C_FILES) | $(BIN)/python demo-packages
	EMUTRACE_WERROR=$(CI) $(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q emutrace
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	EMUTRACE_WERROR=1 $(BIN)/pip install -q -e '.[dev]'
	$(BIN)/python -m compileall -q emutrace
	touch $@ .venv/built

# Debian has no recent qemu-user that loads plugins; conda-forge has one for aarch64 guests.
$(NEW_QEMU):
	! command -v micromamba || micromamba create -qy -p $(CURDIR)/$@ -c conda-forge \
		qemu-execve-aarch64=10.2.2

build/actionlint:
	! command -v micromamba || micromamba create -qy -p $(CURDIR)/$@ -c conda-forge actionlint
