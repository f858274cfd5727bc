"""Links: which of a detector's classes propose boxes for each labelled class, and how far to trust them."""
