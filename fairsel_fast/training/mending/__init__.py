"""Remedies for a finished model: `fitting` tries several, and a `Remedy` applies one."""
