"""Did the model ask for the tool, in a form that LangChain understood?"""
