"""Several methods over several seeds: `runner` trains them, and `results` holds what they found."""
