"""The stored format: writing, reading, checking and exporting samples and their shards."""
