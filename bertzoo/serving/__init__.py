"""The HTTP server behind `bertzoo serve`: a thin layer over a model's verbs."""
