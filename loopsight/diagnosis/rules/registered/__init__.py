"""Does the agent have the tool?"""
