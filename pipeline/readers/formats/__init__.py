"""One reader per format. Each turns an `OpenFile` into `InputRecords`; `corpus/reading.py` has the table."""
