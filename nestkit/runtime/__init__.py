"""The loop around a sampler: checkpoints, workers, progress and merging."""
