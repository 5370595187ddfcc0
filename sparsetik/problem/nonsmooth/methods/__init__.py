"""The methods that minimise an `Objective`. `selection` picks among them."""
