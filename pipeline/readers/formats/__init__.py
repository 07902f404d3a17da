"""One reader for each format, from a `ReadableFile` to `InputRecords`. `config/input_formats.py` lists them."""
