"""What every layer needs and none owns: errors, storage, locks, settings, tables and wording."""
