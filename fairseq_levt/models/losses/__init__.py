"""Loss functions, rewards and estimators that several families share."""
