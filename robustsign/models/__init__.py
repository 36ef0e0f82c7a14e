"""Opens our models and users' as a `Model`, wraps them in defences, and exports them."""
