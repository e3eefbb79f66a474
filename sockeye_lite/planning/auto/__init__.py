"""`--config auto`: a profile of the corpus, and the rules that choose a recipe for it."""
