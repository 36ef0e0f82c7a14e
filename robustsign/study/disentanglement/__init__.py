"""How well a code keeps the factors of its data apart. For reporting only: nothing is chosen by it."""
