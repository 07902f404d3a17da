"""One reader per format. Each turns an `OpenFile` into `InputRecords`; `readers/reading.py` has the table."""
