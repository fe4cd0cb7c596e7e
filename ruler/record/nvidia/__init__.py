"""The adapter for NVIDIA's layout: it reads their folders into our records, and writes their files from ours."""
