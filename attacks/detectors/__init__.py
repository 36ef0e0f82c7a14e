"""Detectors on whole frames, and each sign of a frame as a target for the attacks on classifiers."""
