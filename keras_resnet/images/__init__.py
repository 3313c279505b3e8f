"""From an encoded image, or one in memory, to the pixels that a network takes."""
