"""Each has a `main`, which runs in an empty folder, in namespaces of its own."""
