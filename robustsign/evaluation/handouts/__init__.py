"""Tests a rig that only looks at pictures: they are handed out, and its table of answers is graded later."""
