"""Showing text that users wrote."""


def printable(text: object) -> str:
    """File names and labels may hold control characters, which must not reach a terminal or a page as such."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
