"""Studies: methods × seeds × settings, each trained, measured and attacked."""
