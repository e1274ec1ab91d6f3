"""Array utilities with no knowledge of models or samplers."""
