"""LLM APIs, in which the steps arrive in the request, as the history of a conversation."""
