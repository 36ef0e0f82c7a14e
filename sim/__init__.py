"""Sign artwork and its rendering. PyBullet is needed only by what imports `bullet`."""
