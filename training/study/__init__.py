"""Grids of trainings that yield the papers' tables and figures. `studies.py` is the way in."""
