"""The RULER benchmark (Hsieh et al., 2024)."""
