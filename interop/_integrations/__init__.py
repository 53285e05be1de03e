"""What interop knows of libraries that are not backends."""
