"""Predicting a yes-or-no outcome from features, with every learned step inside the folds."""
