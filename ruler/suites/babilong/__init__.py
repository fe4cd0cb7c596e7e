"""The published BABILong (Kuratov et al., 2024)."""
