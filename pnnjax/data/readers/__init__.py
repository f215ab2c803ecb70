"""One module for each file format. `files.read_file` picks among them."""
