"""What every layer shares: errors, options, examples, randomness and registries."""
