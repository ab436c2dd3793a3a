VENV ?= .venv

.PHONY: setup demo test test-kubeflow test-kubernetes lint

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml $(wildcard constraints/*.txt)
	@scripts/setup $(VENV)
	@touch $@

demo: setup
	@$(VENV)/bin/refit demo

test: setup
	$(VENV)/bin/pytest -n 2 --dist loadfile -m "not kubeflow" $(ARGS)

test-kubeflow: setup
	$(VENV)/bin/pytest -n 2 -m kubeflow $(ARGS)

test-kubernetes:
	@scripts/check-kubernetes

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
