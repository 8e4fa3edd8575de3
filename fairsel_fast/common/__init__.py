"""Every layer may use these helpers, which import nothing else from the package."""
