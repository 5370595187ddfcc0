"""The `sparsetik` command: arguments and users' files."""
