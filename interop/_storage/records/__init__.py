"""Trees of records: how they are made from the caller's tree, and made into one again."""
