"""The sampler for expensive likelihoods: an emulator of ln L, corrected by fresh true calls."""
