"""What training leaves on disk: the folder's files and formats, and its report. It knows no model.

`model._training` writes through this package. `load_run` and the `singa` command read through it.
"""
