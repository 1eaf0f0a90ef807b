"""Batches of clips, frames with their mel, streamed from shards. `clips.py` tells how the parts fit together."""
