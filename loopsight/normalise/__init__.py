"""Turn LangChain's and providers' shapes into records.

Capture and the file readers share this package. It goes by shape and never imports LangChain.
"""
