"""Step 3. A completion is scored and appended to the result folder, which can then be read back."""
