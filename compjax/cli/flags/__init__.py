"""The flags of the commands that are no one model's own. They import nothing slow."""
