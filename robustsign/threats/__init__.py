"""One module for each family of threats. Each describes itself and registers itself."""
