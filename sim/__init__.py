"""Sign artwork and its rendering. Only `studio` needs PyBullet."""
