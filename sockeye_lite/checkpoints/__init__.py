"""What is stored: params files, the model folder and the training state."""
