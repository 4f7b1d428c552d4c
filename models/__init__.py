"""The zoo: ready models, each a short composition of the subject packages and `inference`."""
