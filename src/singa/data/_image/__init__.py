"""Pictures: where they are listed, their decoding, and the data sets made of them."""
