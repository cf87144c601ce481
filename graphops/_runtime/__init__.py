"""Running a Program: feeds, scopes, places and the Executor."""
