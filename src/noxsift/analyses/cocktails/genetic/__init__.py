"""The paper's genetic algorithm, with its edit distance and the clustering based on that."""
