"""One reader for each file format. Each returns columns of raw values."""
