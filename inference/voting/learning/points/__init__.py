"""Learning where named points lie, and how sure to be of them."""
