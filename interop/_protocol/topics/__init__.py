"""The hooks of a backend, in one class for each topic. Every hook but `import_dense` has a default."""
