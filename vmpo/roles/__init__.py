"""The roles: plain classes that know nothing of Ray or of each other."""
