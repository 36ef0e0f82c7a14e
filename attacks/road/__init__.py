"""What signs meet on the road: light and shade, imperfect crops, stickers, weather and dirt."""
