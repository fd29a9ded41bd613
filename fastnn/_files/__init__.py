"""Files that hold models. `container` can be imported without scikit-learn."""
