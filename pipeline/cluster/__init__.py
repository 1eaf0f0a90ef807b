"""Joining a Ray cluster, or starting a private one on this machine, and ending it."""
