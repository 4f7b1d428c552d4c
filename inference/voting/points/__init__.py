"""Named points: where the shared parts put them in an object that they have found."""
