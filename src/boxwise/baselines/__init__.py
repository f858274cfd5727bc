"""The hand-made methods over a data set, their tuner, and the comparison."""
