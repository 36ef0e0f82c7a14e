"""What the repair of hidden gradients is made of."""
