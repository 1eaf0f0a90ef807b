"""Which way of making samples this avshards has."""

# Raise it when, and only when, the same video and settings give other frames, boxes, times or sound. A new setting
# that leaves the former behaviour within reach is no reason to. `tests/released/test_processing_version.py` holds the
# code to this number, and says how to record a new one.
PROCESSING_VERSION = 1
