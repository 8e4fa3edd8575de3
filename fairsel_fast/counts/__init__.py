"""Rates, the counts that they are read from, and their bounds. Audits and rules both use them."""
