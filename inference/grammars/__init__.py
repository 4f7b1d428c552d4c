"""Learning grammars from pictures: their numbers by EM, and their structure greedily."""
