"""What only builds models. Nothing on the way from images to a result imports it."""
