"""Figures with their intervals, requirements and verdicts, and the files that store them."""
