"""The calls for production code. They stand on `arrays` alone, and are exported from `tensorsan`."""
