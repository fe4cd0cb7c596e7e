"""What every step shares: the settings, the records that pass between steps, errors, and safe file access."""
