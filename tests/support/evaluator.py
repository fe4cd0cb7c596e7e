"""Reading what NeMo Evaluator leaves behind."""

import yaml


def results(output_dir):
    return yaml.safe_load((output_dir / "results.yml").read_text())["results"]


def accuracies(entries):
    return {name: entry["metrics"]["accuracy"]["scores"]["accuracy"]["value"] for name, entry in entries.items()}
