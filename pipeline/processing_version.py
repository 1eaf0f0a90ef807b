"""The version of the processing that turns a video into a sample. Each stored sample's row records it."""

# Raise it when, and only when, the same video and settings give other frames, boxes, times or sound. A new setting
# that leaves the former behaviour within reach is no reason to. `tests/released/test_processing_version.py` holds the
# code to this number, and says how to record a new one.
PROCESSING_VERSION = 2
