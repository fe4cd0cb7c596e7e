"""Step 1. Settings become tasks, a cost estimate, and samples that fit their length."""
