"""A network made for tables: an ensemble of small networks over features fitted to the data."""
