"""Did the model get to read the result?"""
