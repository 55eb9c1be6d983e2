"""A file for each kind of chart. It picks what to draw, and leaves the drawing for later."""
