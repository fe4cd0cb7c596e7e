"""Step 2. A request goes to a model, and a completion or a fault comes back."""
