"""What pictures are built from, whether they are in `plots` or in a folder of the zoo."""
