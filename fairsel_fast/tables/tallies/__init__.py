"""Tables of counts by group, label and rounded score. Nothing here imports torch."""
