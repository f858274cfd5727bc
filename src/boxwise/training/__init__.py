"""What every part of a fit shares: the recipe, the way to choose, and logistic regression."""
