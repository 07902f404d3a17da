"""One reader for each format. Each turns an `OpenFile` into `InputRecords`. `config/input_formats.py` lists them."""
