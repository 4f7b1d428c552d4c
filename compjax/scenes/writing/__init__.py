"""Writing a grammar: its kinds, their checks, and the symbols and tables that they become."""
