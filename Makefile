PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Written inside a $(call), this comma would split the argument.
EXTRAS := test,lint
# Tests start many processes, and without bytecode each would compile JAX's source anew.
# What XLA compiles for them is kept too, for the next time.
PYTEST := PYTHONDONTWRITEBYTECODE= JAX_COMPILATION_CACHE_DIR="$(abspath $(VENV))/compiled" \
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
FIGURES := $(filter-out %_architectures.py %_projection.py,$(sort $(wildcard experiments/figure_*.py)))

.PHONY: run test test-all lint figures reference

# The first run shows the norm balls at work, and the second certifies a network on real data.
run: $(VENV)/.runnable
	@echo "1. A parity: the label is the product of 2 of 100 random signs. No linear model can learn it."
	$(BIN)/pnnjax train --config configs/parity.toml --out runs/parity --resume
	@echo
	@echo "2. Handwritten digits: the network trains only on a few samples that it picks itself."
	$(BIN)/pnnjax train --config configs/digits.toml $(ARGS)

test: $(VENV)/.installed
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.installed
	$(PYTEST) $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Two at a time, except the last, which measures step times. ARGS=--full uses Fashion-MNIST.
# Figure 14 is left out, as it takes longer than all the others. On a GPU, neither of the two may
# take most of the memory in advance, as JAX would.
figures: $(VENV)/.runnable
	printf '%s\n' $(FIGURES) | XLA_PYTHON_CLIENT_PREALLOCATE=false xargs -P 2 -I {} $(BIN)/python {} $(ARGS)
	$(BIN)/python experiments/figure_10_architectures.py $(ARGS)

reference: $(VENV)/.installed
	$(BIN)/python docs/build_reference.py

# uv installs in seconds what takes pip minutes; pip remains for indexes that only it is set up for.
install = $(BIN)/pip install --quiet uv && $(BIN)/uv pip install --quiet --python $(BIN)/python --editable $(1) \
	|| $(BIN)/pip install --quiet --editable $(1)

$(VENV)/.runnable: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pnnjax needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Installing pnnjax into $(VENV)."
	@$(PYTHON) -m venv $(VENV)
	@$(call install,.)
	@touch $@

$(VENV)/.installed: $(VENV)/.runnable
	@$(call install,'.[$(EXTRAS)]')
	@touch $@
