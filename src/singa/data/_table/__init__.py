"""Tables: their files, what their columns hold, and the data sets made of them."""
