"""Going on when ranks die or come back."""
