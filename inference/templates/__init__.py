"""EM for mixtures of posed templates."""
