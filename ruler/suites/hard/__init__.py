"""Confusable needles: facts that look alike, with a strict score."""
