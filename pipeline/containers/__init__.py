"""The file formats that hold records, and the files that trainers want beside them."""
