"""Point estimates for logistic regression: grouped, nested, Firth and lasso."""
