"""Reading what NeMo Evaluator leaves behind."""

import sys

import pytest
import yaml

needs_evaluator = pytest.mark.skipif(
    sys.version_info >= (3, 14), reason="nemo-evaluator 0.2 needs Python 3.13 or older"
)


def results(output_dir):
    return yaml.safe_load((output_dir / "results.yml").read_text())["results"]


def accuracies(entries):
    return {name: entry["metrics"]["accuracy"]["scores"]["accuracy"]["value"] for name, entry in entries.items()}
