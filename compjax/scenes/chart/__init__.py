"""The lattice of poses over a picture, the evidence on it, and the dynamic programming above."""
