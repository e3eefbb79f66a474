"""Finds translations between two collections of unaligned sentences, with a trained model."""
