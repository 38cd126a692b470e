"""Sets up the pinned environment and the build. Needs Python 3.8 and its standard library only."""
