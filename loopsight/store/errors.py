"""What can go wrong with a store."""


class StoreError(Exception):
    """The store cannot be used, or does not hold what was asked for."""


class StoreBusy(StoreError):
    """Another connection holds the lock; trying again may work."""
