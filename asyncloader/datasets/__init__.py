"""The dataset protocols, their combinators and the ready datasets."""
