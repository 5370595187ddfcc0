"""Rules that choose λ."""
