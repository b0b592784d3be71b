"""From the records of any reader to the store: what is merged, dropped, held out and refused on the way."""
