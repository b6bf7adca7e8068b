"""The loops behind `Model.fit` and the `singa` command."""
