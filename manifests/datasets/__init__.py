"""Readers that turn a source's own metadata into manifest rows.

There is one adapter for each known dataset (`recognition.py` names them), `video_list.py` for a user's list and
`folder.py` for a plain folder. Each returns a `Description`.
"""
