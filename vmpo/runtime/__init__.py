"""Where the roles run: inline in one process, or under supervision in processes of their own."""
