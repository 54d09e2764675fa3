"""Plain data that crosses processes: records, descriptions of spaces, and seeds."""
