"""Recognise tool calls and tool results that a model wrote as text.

`shapes` finds what looks like a call, `context`, `programs` and `questions` tell a call from talk
about one, `results` does both for results, and `replies` applies them to a turn. `errors` reads
what real tools returned.
"""
