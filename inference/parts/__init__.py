"""Learning terminals from marked pictures, whose unmarked rest is their background."""
