"""Readers of users' model files."""
