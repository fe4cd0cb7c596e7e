"""The result folder: layout, manifest, reply log, scoring and NVIDIA's files."""
