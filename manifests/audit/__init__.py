"""The audit: leaks, shortcuts, attrition and balance, found from the manifest alone. Start at `report.py`."""
