"""Reading and writing video and sound. Nothing is imported here, so that `mel` loads without PyAV."""
