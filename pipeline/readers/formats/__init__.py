"""One reader per format. Each turns an `OpenFile` into `InputRecords`; `settings/input_formats.py` has the table."""
