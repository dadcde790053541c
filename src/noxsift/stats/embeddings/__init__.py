"""Binary embeddings of concepts, and kernel ridge regression on them."""
