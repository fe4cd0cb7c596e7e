"""Installed as `core_evals.ruler`, beside framework.yml, where NeMo Evaluator finds it."""
