"""Data frames, series and Arrow arrays as sources. Their libraries are never imported."""
