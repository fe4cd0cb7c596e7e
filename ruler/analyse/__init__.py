"""Step 4. Recorded scores become intervals, verdicts, gates and rankings. Nothing here reads or writes a file."""
