def span(first, last):
    """The days from first to last, both included."""
    return list(range(first, last))
