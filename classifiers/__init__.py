"""Our classifiers, and the readers of users' model files."""
