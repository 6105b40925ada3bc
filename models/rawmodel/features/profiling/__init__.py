"""Works out from a training file what its columns are: the kind of each feature, and the label's task."""
