"""Attacks that change a few pixels at will, and the fast search for their place."""
