"""Front ends, which turn a picture into a grid of cells."""
