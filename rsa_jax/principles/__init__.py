"""The Flax encoders and classifiers that rank the social principles a story shows."""
