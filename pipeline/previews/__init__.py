"""Pictures of stored samples, for checking them by eye."""
