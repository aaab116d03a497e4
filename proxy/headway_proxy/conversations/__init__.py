"""Following LLM conversations from request to request, in any API."""
