"""Did the loop as a whole come to a proper end?"""
