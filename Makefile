PYTHON ?= python3

.PHONY: demo test fuzz campaign lint bench clean

demo: .venv-demo/ready
	.venv-demo/bin/batonvm run examples/formula.rly 'Times(Plus(X, Number(1)), X)' '[1, 2, 3]'
	.venv-demo/bin/batonvm compare examples/formula.rly

test: .venv-test/ready
	.venv-test/bin/pytest -q -n auto --maxprocesses 8

fuzz: .venv-test/ready
	.venv-test/bin/python tests/fuzzing/campaign.py
	.venv-test/bin/python tests/fuzzing/campaign.py --python --count 1000
	.venv-test/bin/python tests/fuzzing/campaign.py --smooth --count 300
	.venv-test/bin/python tests/fuzzing/mutations.py --count 100000

campaign: .venv-campaign/ready
	.venv-campaign/bin/python tests/torch_models/opinfo_campaign.py

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/pyright --pythonpath .venv-lint/bin/python

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/run.py

# Each target has a virtual environment of its own, with the extra of the same name.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --disable-pip-version-check --editable '.$(if $(filter demo,$*),,[$*])'
	touch $@

clean:
	rm -rf .venv-* build dist *.egg-info
