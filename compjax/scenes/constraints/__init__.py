"""The perturbations that a user adds to a grammar, and its form as explicit bricks."""
