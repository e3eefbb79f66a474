"""Text handling: the pipeline around the search that keeps sentences, protected spans, terms and capitals intact."""
