"""What commands are built from, whether they are in `cli` or in a folder of the zoo."""
