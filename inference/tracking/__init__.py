"""Following objects through a film: what each frame shows, a filter, and a smoother."""
