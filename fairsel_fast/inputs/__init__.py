"""Users' columns, checked once: scores, labels, weights, groups, identities and clusters."""
