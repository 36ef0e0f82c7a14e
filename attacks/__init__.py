"""Threats to a classifier, and the harness that grades them. Knows tensors, not runs or files."""
