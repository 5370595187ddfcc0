"""The compiled loops of the beams."""
