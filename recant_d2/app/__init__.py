"""The web application of `recant app`: a JSON endpoint and a playground."""
