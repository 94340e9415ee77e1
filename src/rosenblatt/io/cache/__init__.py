"""Temporary-file storage for rows that do not fit in memory."""
