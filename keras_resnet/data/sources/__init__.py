"""From whatever a user has to rows of image, labels, split and group."""
