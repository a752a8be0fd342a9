"""From usage to dollars, in exact decimals."""
