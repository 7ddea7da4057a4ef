"""Was the model told of the tool, and free to call it?"""
