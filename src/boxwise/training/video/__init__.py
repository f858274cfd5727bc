"""Learning the video stage, on top of a model that is fitted frame by frame."""
