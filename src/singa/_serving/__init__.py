"""`singa serve`: one image classifier behind HTTP."""
