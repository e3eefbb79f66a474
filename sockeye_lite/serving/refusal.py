"""`Refusal`: the answer to a request that cannot be translated."""

ABANDONED = 499  # nginx's status for a client that left, which only the metrics see


class Refusal(Exception):
    """Its message goes to the client, and never to the log, because it may quote the client's text."""

    def __init__(self, status: int, message: str, unread: bool = False) -> None:
        """`unread` says that more of the request's body is to come."""
        super().__init__(message)
        self.status, self.unread = status, unread
