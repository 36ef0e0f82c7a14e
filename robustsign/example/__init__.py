"""Small inputs for the guides, which stand in for what a supplier hands over."""
