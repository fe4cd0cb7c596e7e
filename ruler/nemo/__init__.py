"""The harness that NeMo Evaluator runs: its config becomes flags, and the result folder becomes its scores."""
