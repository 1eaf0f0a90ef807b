"""Telling who is on screen by face, where the metadata names nobody."""

from .grouping import group_by_face

__all__ = ["group_by_face"]
