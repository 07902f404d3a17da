"""Reading a finished dataset: verifying, showing, reporting and loading."""
