"""Target statistics: what the label was, in other rows, for a column's value or a pair of columns' values."""
