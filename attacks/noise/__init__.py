"""Attacks that change every pixel a little."""
