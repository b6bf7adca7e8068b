"""Export. Each node of a tape runs again on symbols, which write down the primitives they meet."""
