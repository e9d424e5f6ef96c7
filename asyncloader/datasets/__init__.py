"""The dataset protocols, their combinators and the built-in datasets."""
