"""The loops behind `Model.fit` and `singa train`, and the files that they write."""
