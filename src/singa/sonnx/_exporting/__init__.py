"""Export. Each node of a tape is run again on symbols, which write down the primitives they meet."""
