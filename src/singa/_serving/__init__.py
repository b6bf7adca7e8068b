"""`singa serve`: one model behind HTTP."""
