"""From models and data to one outcome per image, and from those to figures and verdicts."""
