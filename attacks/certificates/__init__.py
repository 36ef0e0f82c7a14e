"""Defences that come with a proof."""
