"""Jobs that stand on a published transformer: prose in a table, and tuning a language model."""
