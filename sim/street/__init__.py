"""Signs in seeded street scenes. Lengths are in metres: x to the right, y along the road, z up."""
