"""Did the tool run, and run well?"""
