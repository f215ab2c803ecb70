"""The one exception that pnnjax raises on purpose."""


class PnnjaxError(ValueError):
    """Input that cannot be used. The message is one line, with the cause and the remedy."""
