"""One reader per format. Each turns an `OpenFile` into `Records`; `corpus/reading.py` has the table."""
