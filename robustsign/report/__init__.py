"""The report, made from results alone."""
