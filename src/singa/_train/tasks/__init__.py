"""What a model can be trained to do. Each task is one file."""
