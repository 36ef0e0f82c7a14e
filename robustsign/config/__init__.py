"""Settings, their flags, and the profiles."""
