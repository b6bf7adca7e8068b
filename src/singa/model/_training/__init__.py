"""The loops behind `Model.fit` and the `singa` command, and the run folder that they write."""
