"""Datasets: our rendered ones, and users' photos in the layouts that they come in."""
