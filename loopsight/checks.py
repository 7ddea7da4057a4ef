"""Checks on arguments that several classes take."""


def flag(name: str, value: bool) -> bool:
    """`value`, if it is a boolean. The text `"false"` would otherwise count as true."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value
