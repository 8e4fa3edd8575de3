"""From an audit to a decision: thresholds, review budgets and calibration by group."""
