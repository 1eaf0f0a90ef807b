"""The Ray job that builds a cache. `build.py` tells how a build runs, and how a killed one resumes."""
