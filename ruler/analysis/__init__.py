"""Intervals, effective length, comparisons and the search's decisions. Pure functions."""
